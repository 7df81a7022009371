"""Groups built from cycles, the units modulo n, and the symmetric and alternating groups."""

import math

import numpy as np
from einops import rearrange
lazy from sympy.combinatorics import AlternatingGroup, Permutation, PermutationGroup, SymmetricGroup

from mechgroup.groups.constructions.permutations import from_sympy
from mechgroup.groups.constructions.products import direct_product
from mechgroup.groups.limits import GroupError, check_order
from mechgroup.groups.theory.finite_group import Group
from mechgroup.groups.theory.recognition import prime_factors

# Its factorial is far past the limit on the order, and spares computing that of a huge number.
_MANY_POINTS = 20


def cyclic(n: int) -> Group:
    check_order(n, f"C{n}")
    elements = np.arange(n, dtype=np.int16)
    return Group((elements[:, None] + elements) % n, name=f"C{n}")


def units(n: int) -> Group:
    """The residues that are prime to n, under multiplication, in increasing order."""
    # Beyond this, there are more units than the limit on the order.
    check_order(n // 8, f"U({n})")
    residues = np.flatnonzero(np.gcd(np.arange(n), n) == 1)
    check_order(len(residues), f"U({n})")
    position = np.zeros(n, dtype=np.int16)
    position[residues] = np.arange(len(residues))
    table = np.stack([position[residue * residues % n] for residue in residues])
    return Group(table, residues.tolist(), f"U({n})")


def elementary_abelian(order: int) -> Group:
    check_order(order, f"ElementaryAbelianGroup({order})")
    primes = prime_factors(order)
    if len(primes) != 1:
        raise GroupError(f"The order of an elementary abelian group is a prime power, and {order} is not.")
    return direct_product(*[cyclic(primes[0])] * round(math.log(order, primes[0])))


def _metacyclic(name: str, m: int, k: int, action: int, s_to_the_k: int = 0) -> Group:
    """r^i s^j at index i + m j, where r^m = 1, s r s^-1 = r^action and s^k = r^s_to_the_k."""
    check_order(m * k, name)
    j, i, other_j, other_i = np.ix_(*(np.arange(size, dtype=np.int32) for size in (k, m, k, m)))
    twist = np.array([pow(action, power, m) for power in range(k)], dtype=np.int32)[j]
    carry, product_j = np.divmod(j + other_j, k)
    product_i = (i + twist * other_i + s_to_the_k * carry) % m
    table = rearrange(product_i + m * product_j, "j i other_j other_i -> (j i) (other_j other_i)")
    labels = [f"{_power('r', i)} {_power('s', j)}".strip() or "e" for j in range(k) for i in range(m)]
    return Group(table, labels, name)


def _power(letter: str, exponent: int) -> str:
    return {0: "", 1: letter}.get(exponent, f"{letter}^{exponent}")


def dihedral(n: int) -> Group:
    return _metacyclic(f"D{n}", n, 2, -1)


def dicyclic(n: int) -> Group:
    return _metacyclic(f"Dic{n}", 2 * n, 2, -1, n)


def quaternion(order: int) -> Group:
    if order % 4 or order < 8:
        raise GroupError(f"Q{order}: the order of a quaternion group is a multiple of 4, from 8.")
    return _metacyclic(f"Q{order}", order // 2, 2, -1, order // 4)


def semidihedral(order: int) -> Group:
    if order.bit_count() != 1 or order < 16:
        raise GroupError(f"SD{order}: the order of a semidihedral group is a power of 2, from 16.")
    return _metacyclic(f"SD{order}", order // 2, 2, order // 4 - 1)


def _actions(m: int, k: int) -> dict[int, int]:
    """The ways in which Ck can act on Cm, other than trivially.

    Its generator raises each element to a power. Powers that generate the same units modulo m give the same
    group, so only the least is listed, with the number of those units.
    """
    least = {
        frozenset(pow(action, power, m) for power in range(k)): action
        for action in range(m - 1, 1, -1)
        if pow(action, k, m) == 1
    }
    return {action: len(image) for image, action in least.items()}


def most_faithful_actions(m: int, k: int) -> list[int]:
    actions = _actions(m, k)
    return [action for action, size in actions.items() if size == max(actions.values())]


def indecomposable_actions(m: int, k: int) -> list[int]:
    """Those under which no Sylow subgroup of Cm or of Ck splits off as a direct factor."""
    sylow_orders = [math.gcd(m, prime ** m.bit_length()) for prime in prime_factors(m)]
    return [
        action
        for action, size in _actions(m, k).items()
        if prime_factors(size) == prime_factors(k) and all(action % order != 1 for order in sylow_orders)
    ]


def cyclic_by_cyclic(m: int, k: int) -> Group:
    """Cm:Ck, with the most faithful action, provided that only one is."""
    name = f"C{m}:C{k}"
    check_order(m * k, name)
    best = most_faithful_actions(m, k)
    if not best:
        raise GroupError(f"{name}: C{k} can only act trivially on C{m}. The direct product is C{m}xC{k}.")
    if len(best) > 1:
        raise GroupError(
            f"{name} is ambiguous: b may act by any of the powers {sorted(best)}. "
            f"Give a presentation, such as <a, b | a^{m}, b^{k}, b a b^-1 = a^{min(best)}>."
        )
    return _metacyclic(name, m, k, best[0])


def frobenius(order: int) -> Group:
    check_order(order, f"F{order}")
    prime = max(prime_factors(order), default=1)
    if order == prime or (prime - 1) % (order // prime):
        hint = f" LMFDB's F{order} is Aff({order})." if len(prime_factors(order)) == 1 else ""
        raise GroupError(
            f"F{order}: the order must be pk, where k > 1 divides p - 1, as in F20 or F21.{hint}"
        )
    group = cyclic_by_cyclic(prime, order // prime)
    group.name = f"F{order}"
    return group


def symmetric(n: int, left_first: bool = True) -> Group:
    """In sympy's order of elements, which Chughtai's splits and checkpoints use."""
    check_order(math.factorial(min(n, _MANY_POINTS)), f"S{n}")
    return from_sympy(SymmetricGroup(n), left_first, f"S{n}", first_point=1)


def alternating(n: int, left_first: bool = True) -> Group:
    check_order(math.factorial(min(n, _MANY_POINTS)) // 2, f"A{n}")
    # These generators give A5 the order of elements that Chughtai's checkpoints use.
    a5 = PermutationGroup(Permutation(0, 1, 2, 3, 4), Permutation(1, 2)(3, 4))
    return from_sympy(a5 if n == 5 else AlternatingGroup(n), left_first, f"A{n}", first_point=1)

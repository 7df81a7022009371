"""The source text of a user's function, which is frozen with the plan."""

import ast
import inspect
from functools import partial
from types import CodeType
from typing import Any


def source_text(function: Any) -> str:
    """Without docstrings, comments and layout, so that only a change to the code counts as one.

    Python keeps no source for what is typed at its plain prompt or built in, so the name stands in there.
    """
    function = inspect.unwrap(function)
    if isinstance(function, partial):
        return source_text(function.func)
    if inspect.isclass(function):
        return function.__qualname__
    if not inspect.isroutine(function):
        function = type(function).__call__
    try:
        lines, _ = inspect.findsource(function)
        return _bare(_definition(ast.parse("".join(lines)), function.__code__))
    except AttributeError, OSError, TypeError, SyntaxError, ValueError:
        return getattr(function, "__qualname__", "unknown")


def bound_values(function: Any) -> list[str]:
    """The numbers and words that it has bound, which tell apart the functions that one piece of source makes."""
    values = []
    if isinstance(function, partial):
        values += [*function.args, *function.keywords.values()]
        function = function.func
    if inspect.isfunction(function):
        closure = inspect.getclosurevars(function)
        values += [*(function.__defaults__ or ()), *closure.nonlocals.values()]
        values += [value for _, value in sorted(closure.globals.items())]
    return [repr(value) for value in values if isinstance(value, int | float | str)]


def normalised(text: str) -> str:
    """As this version of Python writes it."""
    try:
        return _bare(ast.parse(text))
    except SyntaxError:
        return text


def _definition(tree: ast.AST, code: CodeType) -> ast.AST:
    """The function's own node. A line can hold several lambdas: take the one whose body has most of its code."""
    starts = [(line, column) for line, _, column, end in code.co_positions() if end]

    def fit(node: ast.Lambda) -> tuple[int, int]:
        first, last = (node.body.lineno, node.body.col_offset), (node.end_lineno, node.end_col_offset)
        return sum(first <= start < last for start in starts), node.col_offset

    lambdas = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Lambda) and node.lineno == code.co_firstlineno:
            lambdas.append(node)
        elif isinstance(node, ast.FunctionDef) and node.name == code.co_name:
            first_line = node.decorator_list[0].lineno if node.decorator_list else node.lineno
            if first_line == code.co_firstlineno:
                return node
    return max(lambdas, key=fit)


def _bare(tree: ast.AST) -> str:
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef | ast.ClassDef) and ast.get_docstring(node) is not None:
            node.body = node.body[1:] or [ast.Pass()]
    return ast.unparse(tree)

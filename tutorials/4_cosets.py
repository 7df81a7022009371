# %% [markdown]
# # Cosets
# Stander et al. looked at the same kind of network one neuron at a time, and saw no matrices. They saw neurons
# that ask which coset of a subgroup the product lies in.

# %%
import mechgroup as mg

run = mg.load("s5-mlp-chughtai")
found = mg.analysis.cosets(run)
print(found, found.table().query("live").head(), sep="\n")

# %% [markdown]
# A neuron adds l(a) and r(b). If l is constant on the cosets Ha and r on the cosets bK, sorting the table by
# coset turns the neuron into blocks. It is exactly zero on the blocks whose product lies in one shared coset.

# %%
neuron = int(found.table().query("live and left_order == 24").index[0])
mg.plots.neuron(run, neuron).show()

# %% [markdown]
# Does that contradict the irreps? No: the functions on those five cosets lie inside the standard irrep. Cosets
# are the sharper description, since they name 4 of its 16 dimensions.

# %%
G, H = run.group, found.left[neuron]
on_cosets = H.subspace("right", centred=True)
print(on_cosets, (on_cosets | G.subspace("standard")).rank)

# %% [markdown]
# The paper tests its story with interventions. If only l + r = 0 matters, negating both sides changes nothing,
# and abs does as well as ReLU.

# %%
print(mg.analysis.interventions(run))

# %% [markdown]
# They come out as predicted. But run them on C53, which has no subgroups at all, and the pattern is the same.
# A test that passes on that control is no evidence for cosets.

# %%
print(mg.analysis.interventions(mg.load("c53-mlp")))
print(mg.recipes.stander(run)[["claim", "measured", "verdict"]])

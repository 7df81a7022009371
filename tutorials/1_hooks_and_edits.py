# %% [markdown]
# # First hooks and edits
# This network has learned to multiply in S5, the 120 permutations of five things, from half of the table.
# It is a HookedRootModule, so what you know from TransformerLens applies. Its repr lists its sites.

# %%
import mechgroup as mg

run = mg.load("s5-mlp")
G = run.group
print(run, run.model, run.evaluate(), sep="\n")

# %%
logits, cache = run.model.run_with_cache(run.task.inputs[:5])
print(cache["hook_post"].shape, [G.labels[c] for c in logits.argmax(1)])

# %% [markdown]
# Each column of an embedding is a function on the group. Such functions split into *irreps*, as functions on a
# circle split into frequencies. Random weights would fill all seven, but these use a few.

# %%
print(run.spectrum("W_L").round(3))
mg.plots.spectrum(run).show()

# %% [markdown]
# Is that where the work is done? An edit names a site and a subspace. `keep` removes everything else, and
# `ablate` removes the subspace. A random subspace of the same rank is the control.

# %%
key = mg.key_irreps(run)
for space in (key, ~key, key.random(seed=0)):
    kept = run.evaluate(mg.keep("W_left", space), mg.keep("W_right", space))
    print(f"{kept.accuracy['test']:7.1%} of test pairs with only {space}")

# %% [markdown]
# `sweep` tries each irrep in turn, and no edit leaves the model changed.

# %%
mg.plots.sweep(run.sweep(mg.ablate, ["W_L", "W_R", "W_U"])).show()

# %% [markdown]
# Inside an `edited` block, plain TransformerLens calls and your own hooks see the edits.

# %%
with run.model.edited(mg.ablate("W_U", key)):
    logits = run.model.run_with_hooks(run.task.inputs, fwd_hooks=[("hook_post", lambda x, hook: 2 * x)])
print("accuracy:", (logits.argmax(1) == run.task.labels).float().mean().item())

# %% [markdown]
# An activation is a function of both inputs, so say which part you mean: `.of("a")`, `.of("b")` or `.of("ab")`.
# Take care with the last. It averages each test pair with the training pairs that have the same product, which
# makes even a lookup table look clever. That is why such an edit gives no test row.

# %%
memoriser = mg.load("s5-memoriser")
everything = ~G.subspace("trivial")
print(memoriser.evaluate(), memoriser.evaluate(mg.keep("hook_post", everything.of("ab"))), sep="\n")

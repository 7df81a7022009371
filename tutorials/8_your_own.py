# %% [markdown]
# # Your own group and your own model
# A group is data. Name it, or paste it as GAP, Sage, Magma or a textbook prints it, or give a file of its table.

# %%
import torch
from transformer_lens.hook_points import HookPoint

import mechgroup as mg

G = mg.group("<a, b | a^13 = b^3 = 1, b a b^-1 = a^3>")
print(G, G.irreps.to_frame(), [conjugates[0].name for conjugates in G.subgroup_classes()], sep="\n")

# %% [markdown]
# The default preset reads the width and the train share off the group's structure, and every recipe applies.

# %%
run = mg.train(G)
print(run, mg.key_irreps(run), mg.explain(run, "out/my-group"), sep="\n")

# %% [markdown]
# A model is any HookedRootModule from pairs to logits. This one multiplies its embeddings, and has no ReLU.
# `site_axes` says which axes run over the elements, and which activations depend on one input.


# %%
class Bilinear(mg.EditableModel):
    def __init__(self, order, width=256):
        super().__init__()
        generator = torch.Generator().manual_seed(0)
        self.left, self.right, self.readout = (
            torch.nn.Parameter(torch.randn(order, width, generator=generator) / width**0.5) for _ in range(3)
        )
        self.hook_left, self.hook_product = HookPoint(), HookPoint()
        self.site_axes = {"readout": "element feature", "hook_left": "pair(a) feature"}
        self.setup()

    def forward(self, pairs):
        left, right = self.hook_left(self.left[pairs[:, 0]]), self.right[pairs[:, 1]]
        return self.hook_product(left * right) @ self.readout.T


mine = mg.train(G, model=Bilinear(G.order), steps=600)
print(mine.outcome)

# %% [markdown]
# It trains through plain autograd, and every edit works on it.

# %%
print(mine.counterfactual("hook_left", mg.key_irreps(mine)))
mg.plots.sweep(mine.sweep(mg.ablate, ["left", "readout", "hook_product"])).show()

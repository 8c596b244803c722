"""Faster twins of the torch networks, as compiled loops over blocks of 64 jets.

The networks are so small that torch spends its time between operations, and on moving each one's result through
memory. A fused loop takes a particle through all its layers while it stays in the processor's cache.

The torch networks are the definition. `model.fuse` uses a twin only after seeing it give the same logits, and
otherwise runs torch. The scalar formulas are not repeated here: `kernels.lanes.lift` compiles the source that
torch runs. Only the loops over a vector's components, and their backward passes, are written a second time.

    model             which code runs a network
    blocks            jets in blocks of 64
    selection         each jet's hardest usable particles, and its sums
    featurise         their features
    mlp               the PM-MLP's twin: `encoder` chains the `layers`, and `cpu` or `gpu` runs it over the blocks
    attention         the PM-Transformer's attention, with the equations in `attention_head`

A name that starts with `d_` is the gradient of the loss with respect to what follows.
"""

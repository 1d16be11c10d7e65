# A search in which the geometry decides the score: a model must recall 16 pairs through its anchors.
extends: recall
options: {pairs: 16, keys: 32, values: 16, rows: 1440}
model: {n_anchors: 8, manifold_dim: 8, n_comp: 2, d_comp: 4, window: 2}
train: {epochs: 2, eval_every: 45}
sweep:
  trials: 16
  sampler: tpe
  pruner: none  # so that every trial shows what its settings can reach
  confirm_top: 1
  space:
    model.n_anchors: {low: 8, high: 128, log: true}
    model.manifold_dim: {low: 2, high: 32, log: true}
    model.n_comp: {low: 1, high: 8}

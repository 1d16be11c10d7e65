# A synthetic test of capacity, in which the anchors' memory decides the score.
task: recall
data: {source: recall}
options: {pairs: 32, keys: 128, values: 32, rows: 3200}
model:
  preset: modern
  attention: anchor
  window: 4
  d_model: 32
  n_heads: 2
  n_layers: 1
  n_anchors: 128
  manifold_dim: 16
  n_comp: 4
  d_comp: 16
  context_dim: 8
  quat_dim: 4
  dropout: 0
  rope: true
  gate_bias: -3
train:
  epochs: 2
  batch_size: 16
  lr: 1e-2
sweep:
  trials: 16
  space:
    model.n_anchors: {low: 8, high: 256, log: true}
    model.manifold_dim: {low: 2, high: 32, log: true}
    model.n_comp: {low: 1, high: 8}

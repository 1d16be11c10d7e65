# A character-level language model: set data.source to any text file, such as Tiny Shakespeare.
task: language
data: {max_length: 64, val_fraction: 0.1, test_fraction: 0.05}
model:
  d_model: 64
  n_heads: 4
  n_layers: 2
  n_anchors: 16
  manifold_dim: 16
  n_comp: 4
  d_comp: 8
  context_dim: 16
  quat_dim: 16
  dropout: 0
  rope: true
  gate_bias: -3
train:
  epochs: 1
  batch_size: 12
  lr: 5e-3
  warmup: 0.05
sweep:
  trials: 16
  space:
    model.n_anchors: {low: 4, high: 64, log: true}
    model.manifold_dim: {low: 4, high: 64, log: true}
    model.n_comp: {low: 1, high: 8}
    model.d_comp: [4, 8, 16]
    train.lr: {low: 1e-3, high: 1e-2, log: true}

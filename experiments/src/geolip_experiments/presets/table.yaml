# Predicts a column of your table from its other columns. Set data.source.
task: table
model:
  preset: modern
  d_model: 32
  n_heads: 4
  n_layers: 2
  n_anchors: 16
  manifold_dim: 16
  n_comp: 4
  d_comp: 8
  context_dim: 16
  quat_dim: 8
train:
  epochs: 12
  batch_size: 128
  lr: 2e-3
sweep:
  trials: 16
  space:
    model.n_anchors: {low: 4, high: 64, log: true}
    model.manifold_dim: {low: 4, high: 64, log: true}
    model.n_comp: {low: 1, high: 8}
    model.dropout: {low: 0, high: 0.3}
    train.lr: {low: 3e-4, high: 1e-2, log: true}

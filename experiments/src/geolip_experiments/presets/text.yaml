# Classifies your texts: set data.source to a CSV, TSV, JSON Lines or Parquet file.
task: text
data: {max_length: 64, drop_tokens: 0.15}
model:
  d_model: 32
  n_heads: 2
  n_layers: 1
  n_anchors: 16
  manifold_dim: 16
  n_comp: 4
  d_comp: 8
  context_dim: 16
  quat_dim: 8
  rope: true
  gate_bias: -3
train:
  epochs: 3
  batch_size: 32
  lr: 2e-3
sweep:
  trials: 16
  space:
    model.n_anchors: {low: 4, high: 64, log: true}
    model.manifold_dim: {low: 4, high: 64, log: true}
    model.n_comp: {low: 1, high: 8}
    model.d_comp: [4, 8, 16]
    train.lr: {low: 1e-3, high: 1e-2, log: true}

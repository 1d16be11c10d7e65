# Variant effects: a small geometric head on frozen ESM-2. Set data.source to your assays.
task: protein
model:
  d_model: 32
  n_heads: 4
  n_layers: 1
  n_anchors: 16
  manifold_dim: 16
  n_comp: 4
  d_comp: 8
  context_dim: 16
  quat_dim: 8
  rope: true
train:
  epochs: 50
  batch_size: 2
  lr: 1e-2
  weight_decay: 1.0
sweep:
  trials: 16
  space:
    model.n_anchors: {low: 4, high: 64, log: true}
    model.manifold_dim: {low: 4, high: 64, log: true}
    model.n_comp: {low: 1, high: 8}
    model.d_comp: [4, 8, 16]
    train.lr: {low: 3e-3, high: 2e-2, log: true}

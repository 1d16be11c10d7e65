# Classifies your images, from class folders or Parquet, at 32x32. Set data.source.
task: images
data: {image_size: 32}
stem: {width: 24, rank: 8, patch: 4}
model:
  d_model: 64
  n_heads: 4
  n_layers: 2
  n_anchors: 16
  manifold_dim: 32
  n_comp: 4
  d_comp: 8
  context_dim: 32
  quat_dim: 16
train:
  epochs: 20
  batch_size: 32
  lr: 2e-3
sweep:
  trials: 16
  space:
    model.n_anchors: {low: 4, high: 64, log: true}
    model.manifold_dim: {low: 8, high: 64, log: true}
    model.n_comp: {low: 1, high: 8}
    model.d_comp: [4, 8, 16]
    train.lr: {low: 5e-4, high: 5e-3, log: true}

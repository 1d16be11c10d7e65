# Your labelled images, read out by anchors from a frozen DINOv2. Set data.source.
task: images
data:
  encoder: facebook/dinov2-small
  image_size: 112
  state_layers: 6
  threshold: 0.35  # the best for F1 is half of the F1 that can be reached
model:
  architecture: readout
  n_anchors: 384
  manifold_dim: 48
  n_comp: 3
  dropout: 0.3
  # The rest is for a transformer, if model.architecture names one.
  preset: modern
  d_model: 64
  n_heads: 4
  n_layers: 1
  d_comp: 8
  context_dim: 16
  quat_dim: 8
train:
  epochs: 8
  batch_size: 32
  lr: 1e-2
  weight_decay: 0.05
sweep:
  trials: 16
  space:
    model.n_anchors: {low: 16, high: 1024, log: true}
    model.manifold_dim: {low: 4, high: 128, log: true}
    model.n_comp: {low: 1, high: 8}

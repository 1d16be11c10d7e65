# Fashion-MNIST in minutes on two CPU cores: a deeper stem, a small transformer and Muon.
data:
  source: fashion-mnist
  shift: 1
  flip: true
stem: {width: 16, stages: 3, rank: 8, patch: 8}
model:
  d_model: 64
  n_heads: 4
  n_layers: 1
  n_anchors: 16
  manifold_dim: 16
  n_comp: 4
  d_comp: 8
  context_dim: 16
  quat_dim: 16
  dropout: 0
train:
  epochs: 8
  batch_size: 128
  optimizer: muon
  lr: 5e-3
  weight_decay: 0.05
  label_smoothing: 0.1
sweep:
  trials: 16
  space:
    model.n_anchors: {low: 4, high: 64, log: true}
    model.manifold_dim: {low: 4, high: 64, log: true}
    model.n_comp: {low: 1, high: 8}
    train.lr: {low: 2e-3, high: 2e-2, log: true}

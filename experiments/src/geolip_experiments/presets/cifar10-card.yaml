# The model card's CIFAR-10 model, of 8.8M parameters. It wants a GPU.
# The card gives the architecture. It gives no recipe, so the training settings are common defaults.
data:
  source: cifar10
  shift: 4
  flip: true
stem: {width: 64, rank: 16, patch: 4}
model:
  d_model: 256
  n_heads: 8
  n_layers: 4
  n_anchors: 16
  manifold_dim: 128
  n_comp: 4
  d_comp: 16
  context_dim: 64
  quat_dim: 32
train:
  epochs: 100
  batch_size: 512
  lr: 1e-3
  warmup: 0.05
  weight_decay: 0.05
sweep:
  trials: 40
  confirm_top: 3
  space:
    model.n_anchors: {low: 4, high: 128, log: true}
    model.manifold_dim: {low: 8, high: 256, log: true}
    model.n_comp: {low: 1, high: 16, log: true}
    model.d_comp: [8, 16, 32]
    train.lr: {low: 2e-4, high: 3e-3, log: true}

# CIFAR-10 on a GPU: the card's constellation under a deeper stem, with Muon and more augmentation.
# Its sweep searches the recipe. Add model.architecture=plain to give the control the same search.
extends: cifar10-card
data: {cutout: 8}
stem: {width: 64, stages: 3, patch: 4}
model: {n_layers: 3, dropout: 0, gate_bias: -2}
train:
  epochs: 50
  optimizer: muon
  lr: 4e-3
  weight_decay: 0.1
  label_smoothing: 0.1
  execution: compile
sweep:
  trials: 30
  confirm_top: 2
  space:
    train.lr: {low: 1e-3, high: 1e-2, log: true}
    train.weight_decay: {low: 0.02, high: 0.5, log: true}
    train.label_smoothing: [0, 0.1, 0.2]
    train.average: [0, 0.99]
    data.cutout: [0, 8, 12]
    stem.stages: [2, 3]

# Your labelled texts, read out by anchors that learn their words from scratch. Set data.source.
task: text
data: {max_length: 128, drop_tokens: 0.1}
model:
  architecture: readout
  d_model: 64
  n_anchors: 256
  manifold_dim: 32
  n_comp: 4
  rope: true  # so that a word has no position added to it
train:
  epochs: 12
  batch_size: 32
  lr: 1e-2
  weight_decay: 0.05
sweep:
  trials: 16
  space:
    model.n_anchors: {low: 8, high: 1024, log: true}
    model.manifold_dim: {low: 2, high: 64, log: true}
    model.n_comp: {low: 1, high: 8}

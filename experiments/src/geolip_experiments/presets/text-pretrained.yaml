# Your labelled texts, through a frozen MiniLM that is downloaded once. Set data.source.
task: text
data: {encoder: sentence-transformers/all-MiniLM-L6-v2, max_length: 64}
model:
  preset: modern
  d_model: 64
  n_heads: 4
  n_layers: 1
  n_anchors: 16
  manifold_dim: 16
  n_comp: 4
  d_comp: 8
  context_dim: 16
  quat_dim: 8
train:
  epochs: 6
  batch_size: 64
  lr: 2e-3
  weight_decay: 0.05
sweep:
  trials: 16
  space:
    model.n_anchors: {low: 4, high: 64, log: true}
    model.manifold_dim: {low: 4, high: 64, log: true}
    model.n_comp: {low: 1, high: 8}
    model.dropout: {low: 0, high: 0.3}
    train.lr: {low: 5e-4, high: 5e-3, log: true}

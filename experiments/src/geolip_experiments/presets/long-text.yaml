# A character-level language model with a context of 2,048, at a cost that is linear in length.
extends: shakespeare
data: {max_length: 2048}
model:
  preset: modern
  attention: anchor
  window: 64
  n_anchors: 64
  d_comp: 16
train:
  epochs: 2
  batch_size: 1

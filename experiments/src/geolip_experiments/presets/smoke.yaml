# Checks in seconds that everything runs. The scores mean little.
extends: quickstart
data: {limit: 256}
stem: {width: 8}
model: {d_model: 16, n_heads: 2, n_layers: 1}
train: {epochs: 2}
sweep: {trials: 4, sampler: tpe, pruner: median, confirm_top: 0}

# Changes one thing at a time, on three seeds, and reports each change's effect and cost.
# To ablate another model or data set, override its keys, or extend this preset.
extends: quickstart
sweep:
  sampler: grid
  pruner: none
  trials: null
  space:
    seed: [0, 1, 2]
  ablate:
    - model.architecture: plain
    - model.architecture: conv
    - model.film: false
    - model.geo_residual: false
    - model.cross_layer_rotation: false
    - model.alignment: none
    - model.alignment: procrustes
    - model.alignment: whitening
    - model.composition: linear
    - model.gate_bias: -4
    - model.copy_streams: true
    - model.input_rotor: true
    - model.cm_gate: true
    - model.svd_rank: 4
    - model.tap_dim: 8
    - model.rope: true
    - loss.spread: 0.1
    - loss.bridge: 0.1
    - loss.contrastive: 0.1
    - loss.cv: 0.1

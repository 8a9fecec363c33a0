# The context-channel study in miniature. Its sizes are fixed, so every run gives the same scores.
title: "Demo: do tissue maps help a U-Net find tumours?"
phantoms: {cases: 30, spacing: 3, noise: 0.15}
split: {test: 12, balance: grade, folds: 3}
base:
  method: unet3d
  patch: 16
  batch: 4
  width: 16
  stages: 3
  lean: true
  norm: batch
  tiles: whole
  flips: 2
  steps: 200
  optimizer: muon
  learning_rate: 0.01
  warmup: 0.03
  output_bias: -3
  foreground: 0.75
  jitter: 0.33
  batch_dice: true
arms:
  BLM: {}
  CIM: {context: tissue-masks}
  CIP: {context: tissue-probabilities}
compare: {against: BLM, by: [grade]}
tissue_agreement: true

# The same architectures, narrow enough to train on two cores, with one network for all categories.
categories: shared
passes: 2
optimiser: soap

six_pack:
  points: 96
  cells: 32
  stages: [8, 8, 16, 16]
  pyramid: 16
  decoder: [8, 8, 8]
  embedding: 16
  dropout: 0.0
  grid: 3
  fusion: [32, 48, 48, 64, 96]
  hidden: 96
  trained_anchors: 3
  shifts: 1
  steps: 3500
  batch: 8
  learning_rate: 0.004
  schedule: cosine
  noise: {rotation_deg: 14, translation_diagonals: 0.15, spread: 0.4}

captra:
  points: 128
  cells: 32
  abstractions:
    - {centres: 32, radii: [0.1, 0.2, 0.3], counts: [4, 8, 12], widths: [[8, 8, 16], [16, 16, 16], [16, 16, 16]]}
    - {centres: 8, radii: [0.3, 0.6], counts: [6, 12], widths: [[32, 32, 32], [32, 32, 32]]}
  summary: [64, 64, 96]
  propagations: [[64, 64], [64, 32], [32, 32]]
  point_channels: 32
  rotation: [32, 32, 32]
  steps: 1200
  batch: 8
  learning_rate: 0.005
  schedule: cosine
  noise: {rotation_deg: 14, translation_diagonals: 0.15, size: 0.04, spread: 0.4}

window_pixels: 96

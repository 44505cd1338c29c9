# The same architectures, cut down to train on one core, with one network for all categories.
categories: shared
passes: 1
optimiser: soap
neighbours: 4
aided: true # geometry is given that the published hosts have to learn; docs/paper.md lists it
turn_fit: 64 # the rotation comes from a least-squares fit, of this width
encode_history: true

six_pack:
  points: 256
  training_points: 96
  cells: 28
  stages: [8, 8]
  pyramid: 8
  decoder: [8, 8, 8]
  embedding: 16
  point_channels: 32
  dropout: 0.0
  grid: 3
  fusion: [32, 32, 16, 32, 48]
  hidden: 48
  trained_anchors: 2
  rotation_weight: 0.6
  shifts: 1
  steps: 3000
  batch: 8
  learning_rate: 0.007
  schedule: cosine
  noise: {rotation_deg: 6, translation_diagonals: 0.07, spread: 0.7}

captra:
  points: 192
  training_points: 96
  cells: 24
  abstractions:
    - {centres: 16, radii: [0.3], counts: [8], widths: [[32, 32]]}
    - {centres: 4, radii: [0.6], counts: [8], widths: [[48]]}
  summary: [64]
  propagations: [[32], [32], [64]]
  point_channels: 32
  rotation: [48]
  scale_limit: 1.08
  steps: 2200
  batch: 8
  learning_rate: 0.007
  schedule: cosine
  noise: {rotation_deg: 6, translation_diagonals: 0.07, size: 0.04, spread: 0.7}

window_pixels: 96

# The same architectures, cut down to train on one core, with one network for all categories.
categories: shared
passes: 3
optimiser: soap
neighbours: 4
aided: true # geometry is given that the published hosts have to learn; docs/paper.md lists it
pose_fit: 96 # the pose comes from a least-squares fit, of this width
encode_history: true
box_share: 0.7 # of the points come from the box, as most of a crop is background

six_pack:
  points: 160
  cells: 48
  stages: [8]
  pyramid: 8
  decoder: [8]
  embedding: 8
  point_channels: 40
  dropout: 0.0
  grid: 3
  fusion: [16, 16, 16, 16, 32]
  hidden: 48
  trained_anchors: 2
  rotation_weight: 0.6
  shifts: 1
  steps: 8500
  batch: 5
  learning_rate: 0.007
  schedule: cosine
  noise: {rotation_deg: 16, translation_diagonals: 0.14, spread: 0.7}

captra:
  points: 160
  cells: 36
  abstractions:
    - {centres: 16, radii: [0.3], counts: [8], widths: [[32, 32]]}
    - {centres: 4, radii: [0.6], counts: [8], widths: [[48]]}
  summary: [64]
  propagations: [[32], [32], [64]]
  point_channels: 32
  rotation: [48]
  scale_limit: 1.08
  steps: 8500
  batch: 5
  learning_rate: 0.007
  schedule: cosine
  noise: {rotation_deg: 16, translation_diagonals: 0.14, size: 0.04, spread: 0.7}

window_pixels: 96

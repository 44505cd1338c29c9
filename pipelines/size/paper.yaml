# The published widths, point counts and schedules, with one network for each category. It needs a GPU to train.
categories: separate
passes: 1
neighbours: 16
aided: false
pose_fit: 0
encode_history: false
optimiser: adamw
box_share: 0

six_pack:
  points: 500
  cells: 160
  stages: [64, 128, 256, 512]
  pyramid: 1024
  decoder: [256, 64, 64]
  embedding: 32
  point_channels: 32
  dropout: 0.3
  grid: 5
  fusion: [64, 128, 256, 320, 160]
  hidden: 90
  trained_anchors: 125
  rotation_weight: 0.2
  shifts: 27
  steps: 70000
  batch: 2
  learning_rate: 0.0001
  schedule: constant
  noise: {distribution: uniform, rotation_deg: 18, translation_m: 0.05}

captra:
  points: 4096
  cells: 160
  abstractions:
    - {centres: 512, radii: [0.05, 0.1, 0.2], counts: [32, 64, 128], widths: [[32, 32, 64], [64, 64, 128], [64, 96, 128]]}
    - {centres: 128, radii: [0.2, 0.4], counts: [64, 128], widths: [[128, 128, 256], [128, 196, 256]]}
  summary: [256, 512, 1024]
  propagations: [[256, 256], [256, 128], [128, 128]]
  point_channels: 128
  rotation: [512, 512, 256]
  scale_limit: 1.3
  steps: 70000
  batch: 3
  learning_rate: 0.001
  schedule: halving
  noise: {rotation_deg: 5, translation_m: 0.03, diagonal_m: 0.02}

window_pixels: 224

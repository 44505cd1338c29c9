# What 6-PACK and CAPTRA share, with and without DTM. realtime.yaml explains each setting.
frames: 5
max_gap: 2
optimiser: ${size.optimiser}
window:
  pixels: ${size.window_pixels}
  radius: 1.3

box_noise: {}
start_noise: ${training.prior_noise}
history_noise: {rotation_deg: 1.5, translation_diagonals: 0.015}
start_share: 0.2
encode_history: ${size.encode_history}

validate_every: 1000
validation_clips: 4
validation_protocol: six_pack
validation_overrides: []
checkpoint_every: 200

# What 6-PACK and CAPTRA share, with and without DTM. realtime.yaml explains the other settings.
frames: 8 # twice the history, so that half of them see a full one
max_gap: 2
optimiser: ${size.optimiser}
crop: {}
window:
  pixels: ${size.window_pixels}
  radius: 1.1

box_noise: {}
start_noise: {translation_diagonals: 0.025, spread: 0.8} # a start keeps its given rotation, and is centred
passes: ${loop.passes} # each frame stands for one of them: the first has prior_noise, and the others later_pass_noise
later_pass_noise: {rotation_deg: 8, translation_diagonals: 0.05, size: 0.03, spread: 0.6}
history_noise: {rotation_deg: 1.5, translation_diagonals: 0.015, spread: 0.5}
drift_noise: {rotation_deg: 3.5, translation_diagonals: 0.025, spread: 0.7} # about the trackers' own error
start_share: 0.3 # the other clips begin in the middle of a track, with its drift
keyframe_gap: 0
encode_history: ${size.encode_history}

validate_every: 2000
validation_clips: 10
validation_protocol: six_pack
validation_overrides: []
checkpoint_every: 500

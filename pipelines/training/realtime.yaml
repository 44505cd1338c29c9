steps: 7000
batch: 8 # clips a step, in each process
frames: 4 # of a clip, each with a loss
max_gap: 3 # a clip takes every frame or skips some, up to this stride
optimiser: adamw # or soap, which learns more from each step
learning_rate: 0.004
schedule: cosine # warm up, then fall to zero; or constant; or halving, twelve times
weight_decay: 0.02
colour_jitter: 0.12
crop: {points: 256} # settings of the crop that differ from tracking
window: {pixels: 160, radius: 0.95} # of the stored crops; the radius is in box diagonals

# Pose noise. The box of a whole clip is a little off, as a user's is.
box_noise: {rotation_deg: 3, translation_diagonals: 0.025, size: 0.06}
start_noise: {}
prior_noise: {rotation_deg: 8, translation_diagonals: 0.075, spread: 0.55}
history_noise: {rotation_deg: 0.8, translation_diagonals: 0.005, spread: 0.5}
start_share: 1.0 # of clips, whose first frame enters the history at its start pose
encode_history: false # encode each frame again, at its settled pose, before it enters the history

validate_every: 700 # steps
validation_clips: 40
validation_protocol: exact
validation_overrides: [refinement=none, motion=none, loop.lost_below=0] # judge the learnt stages alone
checkpoint_every: 200 # steps

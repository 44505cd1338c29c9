steps: 7000
batch: 8 # clips a step, in each process
frames: 5 # of a clip, each with a loss
max_gap: 2 # a clip takes every frame or skips some, up to this stride
keyframe_gap: 20 # the first frame, which anchors a history of keyframes, lies up to this many frames further back
optimiser: soap # or adamw, which learns less from each step
learning_rate: 0.004
schedule: cosine # warm up, then fall to zero; or constant; or halving, twelve times
weight_decay: 0.02
cuda_graph: true # on one GPU, record a step once and replay it, in float32
colour_jitter: 0.2
channel_swap_share: 0.25 # of clips, whose colour channels change places, so that no hue alone means "hand"
crop: {} # settings of the crop that differ from tracking
window: {pixels: 160, radius: 1.0} # of the stored crops; the radius is in box diagonals

# Pose noise. The box of a whole clip is off, as one from a rectangle is.
box_noise: {rotation_deg: 12, translation_diagonals: 0.06, size: 0.15, spread: 0.4}
exact_box_share: 0.25 # of clips, which get no box_noise
start_noise: {}
prior_noise: {rotation_deg: 7, translation_diagonals: 0.06, spread: 0.7}
history_noise: {rotation_deg: 0.8, translation_diagonals: 0.005, spread: 0.5}
drift_noise: {rotation_deg: 1.5, translation_diagonals: 0.008, spread: 0.7} # shared by all frames after the first
start_share: 1.0 # of clips, whose first frame enters the history at its start pose
start_mask_share: 0.35 # of clips, whose first frame is stored with a given mask; all other labels are the head's own
encode_history: false # encode each frame again, at its settled pose, before it enters the history

validate_every: 2500 # steps
validation_clips: 12
validation_protocol: exact
validation_overrides: [refinement=none, motion=none, loop.lost_below=0] # judge the learnt stages alone
checkpoint_every: 200 # steps

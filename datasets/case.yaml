# What the hard cases (case_*.yaml) share. Each has one difficulty, which begins at frame 12.
defaults: [objects, _self_]

staging: case

splits:
  train: {clips: 20, frames: 32, annotated: 1}
  val: {clips: 20}
  test: {clips: 20}

frames: 32
diagonal: [0.15, 0.3]
distance: [3, 4.5]
scenarios: {resting: 1, pushed: 1, held: 1, flying: 1}
turn_deg: [0.5, 3]
move: [0.005, 0.03]
camera_turn_deg: [0.2, 1.5]
occluder_share: 0.0

subject: any # or a plain cup, cylinder or box
event: none
#   twin: a look-alike rests 3 cm from the subject's path
#   stop, reverse: the subject does so at once
#   cover: a board hides the subject for hidden_frames
#   leave: it goes out at one side of the picture, and after hidden_frames comes in at the other
#   drop: 40 % of frames are missing, and the rest have timestamps
#   spoil: one frame is noise, and a later one is empty
hidden_frames: 15
jump_m: 0.0 # how far the subject has moved, and turned about the vertical, when it shows again
jump_deg: 0.0

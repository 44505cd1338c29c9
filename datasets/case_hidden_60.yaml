# Hidden for 60 frames.
defaults: [case, _self_]

event: cover
hidden_frames: 60
frames: 90
turn_deg: [0.2, 0.6]
camera_turn_deg: [0.1, 0.6]

# Hidden for 15 frames.
defaults: [case, _self_]

event: cover
frames: 45
turn_deg: [0.5, 2]

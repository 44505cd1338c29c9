# Hidden for 2 frames.
defaults: [case, _self_]

event: cover
hidden_frames: 2

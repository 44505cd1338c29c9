# It leaves the picture, and comes back elsewhere.
defaults: [case, _self_]

event: leave
hidden_frames: 8
frames: 52
jump_m: 0.1
jump_deg: 15.0
scenarios: {resting: 1, pushed: 0, held: 0, flying: 1}
turn_deg: [0.2, 0.8]
camera_turn_deg: [0.1, 0.6]

# Frames are missing at random.
defaults: [case, _self_]

event: drop
turn_deg: [2, 5]
move: [0.02, 0.06]

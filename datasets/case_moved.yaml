# Moved by 10 cm and 30° while hidden.
defaults: [case, _self_]

event: cover
frames: 45
jump_m: 0.1
jump_deg: 30.0
scenarios: {resting: 1, pushed: 0, held: 0, flying: 0}

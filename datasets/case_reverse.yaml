# A fast object goes back the way it came.
defaults: [case, _self_]

event: reverse
scenarios: {resting: 0, pushed: 1, held: 0, flying: 1}
turn_deg: [5, 9]
move: [0.06, 0.11]

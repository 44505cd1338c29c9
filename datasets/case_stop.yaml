# A fast object stops dead.
defaults: [case, _self_]

event: stop
scenarios: {resting: 0, pushed: 1, held: 0, flying: 1}
turn_deg: [5, 9]
move: [0.06, 0.11]

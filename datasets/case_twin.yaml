# A look-alike 3 cm away.
defaults: [case, _self_]

event: twin
scenarios: {resting: 1, pushed: 2, held: 0, flying: 0}

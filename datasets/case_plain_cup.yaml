# A plain cup on a desk.
defaults: [case, _self_]

subject: cup
diagonal: [0.13, 0.2]
upright_share: 1.0
scenarios: {resting: 1, pushed: 0, held: 0, flying: 0}

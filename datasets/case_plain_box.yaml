# A plain box that tumbles, and looks the same after a half turn.
defaults: [case, _self_]

subject: box
scenarios: {resting: 0, pushed: 0, held: 1, flying: 1}
turn_deg: [3, 8]

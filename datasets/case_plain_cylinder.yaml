# A plain cylinder that stands still. It has no symmetry axis here, so any spin counts as an error.
defaults: [case, _self_]

subject: cylinder
upright_share: 1.0
scenarios: {resting: 1, pushed: 0, held: 0, flying: 0}

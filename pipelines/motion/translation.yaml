# Carry the last translation on, but not the turn, whose estimate is too noisy in the paper's trackers.
defaults: [velocity, _self_]

spin: false

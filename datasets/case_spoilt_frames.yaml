# One corrupt frame and one empty one.
defaults: [case, _self_]

event: spoil

# First in, first out, as in the paper.
_target_: geodtm.History
length: 4
detach: true # in training, no gradient reaches the encoder through stored frames

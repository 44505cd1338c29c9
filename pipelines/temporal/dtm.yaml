# DTM as printed.
_target_: geodtm.DTM
neighbours: ${size.neighbours}
normalisation: softmax # of eq. 8; or layer, or none
updates: both # or local, or global
temperature: 1.0 # divides the distances in eq. 4
unit_peak: false # scale eq. 4 so that the nearest neighbour weighs 1
include_current: false # start eq. 9 at j = 0
oldest_only: false # ignore the other frames of the history

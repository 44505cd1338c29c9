_target_: geodtm.stages.crop.BoxCrop
points: 160
cells: 48 # the side of the resampled window
margin: 0.13 # round the box, in diagonals

_target_: geodtm.stages.crop.BallCrop
points: ${size.captra.points}
cells: ${size.captra.cells}

_target_: geodtm.stages.crop.BallCrop
points: ${size.captra.points}
cells: ${size.captra.cells}
box_share: ${size.box_share}

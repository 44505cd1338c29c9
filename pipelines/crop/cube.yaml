_target_: geodtm.stages.crop.CubeCrop
points: ${size.six_pack.points}
cells: ${size.six_pack.cells}
box_share: ${size.box_share}

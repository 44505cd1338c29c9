_target_: geodtm.stages.captra.pointnet.PointNet2
abstractions: ${size.captra.abstractions}
summary: ${size.captra.summary}
propagations: ${size.captra.propagations}
point_channels: ${size.captra.point_channels}
position_in: [coordinates]
cues: ${size.aided}
raw: ${size.aided}

_target_: geodtm.stages.six_pack.head.SixPackHead
keypoints: 8
grid: ${size.six_pack.grid}
fusion: ${size.six_pack.fusion}
hidden: ${size.six_pack.hidden}
trained_anchors: ${size.six_pack.trained_anchors}
rotation_weight: ${size.six_pack.rotation_weight}
learnt_pooling: ${size.aided}
pose_fit: ${size.pose_fit}
tracking: # may differ from training
  shifts: ${size.six_pack.shifts}

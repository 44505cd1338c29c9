_target_: geodtm.stages.captra.head.CaptraHead
rotation: ${size.captra.rotation}
pose_fit: ${size.pose_fit}
tracking: # may differ from training
  scale_limit: ${size.captra.scale_limit} # the factor by which the diagonal may leave the first frame's

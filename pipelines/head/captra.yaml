_target_: geodtm.stages.captra.head.CaptraHead
rotation: ${size.captra.rotation}
tracking: # may differ from training
  scale_limit: 1.3 # the factor by which the diagonal may leave the first frame's

_target_: geodtm.stages.captra.head.CaptraHead
rotation: ${size.captra.rotation}
turn_fit: ${size.turn_fit}
offsets: ${size.aided}
tracking: # may differ from training
  scale_limit: 1.3 # the factor by which the diagonal may leave the first frame's

# Carry the last motion on.
_target_: geodtm.stages.motion.VelocityMotion
persistence: 0.8 # the share of the velocity that is kept from frame to frame

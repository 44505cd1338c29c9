# Follow the camera through the scene, and learn whether the object moves with the scene or by itself.
_target_: geodtm.stages.motion.VelocityMotion
persistence: 0.8 # the share of the velocity that is kept from frame to frame
odometry: true

# Follow the camera by aligning the whole frame, less the objects, with keyframes.
_target_: geodtm.stages.odometry.Odometry

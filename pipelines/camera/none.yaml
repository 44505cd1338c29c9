# The world is known only from camera poses that come with the frames.
_target_: geodtm.stages.Camera

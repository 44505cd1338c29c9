# Look where the object last was.
_target_: geodtm.stages.Motion

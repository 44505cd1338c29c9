# Registration with a model of the object that is built while tracking.
_target_: geodtm.stages.realtime.refinement.SurfaceRefinement
restarts: 12 # poses tried in each frame while the object is lost
mapping: {}
registration: {}
tracking: {}
calibration: # the confidence's logit; tools/calibrate.py fits it
  constant: 9
  spread: -3
  unexplained: -4
  contradicted: -4

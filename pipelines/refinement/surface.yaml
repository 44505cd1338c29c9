# Alignment with the remembered surface.
_target_: geodtm.stages.surface_refinement.SurfaceRefinement
restarts: 12 # poses tried in each frame while the object is lost
calibration: # the confidence's logit; tools/calibrate.py fits it
  constant: 5.21
  contradicted: -5.23
  discoloured: -1.88
  guessed: -2.38
  strain: -3.77

# Alignment with the remembered surface.
_target_: geodtm.stages.surface_refinement.SurfaceRefinement
restarts: 12 # poses tried in each frame while the object is lost
calibration: {constant: 3.0}

# Alignment with the remembered surface.
_target_: geodtm.stages.surface_refinement.SurfaceRefinement
restarts: 4 # random poses tried in each frame while the object is lost

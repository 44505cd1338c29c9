# Alignment with the remembered surface.
_target_: geodtm.stages.surface_refinement.SurfaceRefinement

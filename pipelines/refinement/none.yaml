_target_: geodtm.stages.Refinement

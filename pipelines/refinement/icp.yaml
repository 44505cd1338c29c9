_target_: geodtm.stages.icp.IcpRefinement
margin: 0.03 # points this far outside the box are aligned too, in diagonals

# A baseline: Open3D's ICP against the points that were in the box at the start.
defaults:
  - base/slots
  - _self_
  - camera: null
  - motion: none
  - refinement: icp

ops: fused # the ICP itself is Open3D's

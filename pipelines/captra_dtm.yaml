defaults:
  - captra
  - override temporal: dtm
  - _self_

ops: [pytorch3d, fused] # the first that is installed; training on a CPU takes fused

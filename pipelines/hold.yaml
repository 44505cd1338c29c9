# The floor under every score: the first pose, for ever.
defaults:
  - base/slots
  - _self_
  - camera: null
  - motion: none
  - refinement: none

loop:
  masks: false

ops: fused

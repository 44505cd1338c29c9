# The floor under every score: the first pose, for ever.
defaults:
  - base/slots
  - _self_
  - motion: none
  - refinement: none

loop:
  masks: false

ops: fused

# A learnt tracker for any rigid object, live on a CPU.
defaults:
  - base/slots
  - _self_
  - camera: odometry
  - motion: odometry
  - crop: box
  - encoder: light
  - temporal: dtm_light
  - history: keyframes
  - head: matching
  - refinement: surface
  - training: realtime

branches:
  main:
    encoder: ${encoder}
    temporal: ${temporal}

loop:
  lost_below: 0 # an object is lost when it is not seen; raise this to lose doubtful poses too

ops: fused

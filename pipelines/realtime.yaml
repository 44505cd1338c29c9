# A learnt tracker for any rigid object, live on a CPU.
defaults:
  - base/slots
  - _self_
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
  lost_below: 0.1 # an object that is seen never gets less; raise it to lose doubtful poses too

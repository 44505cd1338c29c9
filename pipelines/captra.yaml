# CAPTRA, for rigid objects. captra_dtm differs in the temporal slot alone.
defaults:
  - base/slots
  - _self_
  - size: small
  - camera: null
  - motion: translation
  - crop: ball
  - encoder: pointnet2
  - temporal: none
  - history: fifo
  - head: captra
  - refinement: none
  - training: captra
  - optional base: host_${history}

branches:
  coordinates:
    encoder: ${encoder}
    temporal: ${temporal}
  rotation:
    encoder: ${encoder}
    temporal: ${temporal}

loop:
  passes: ${size.passes}
  start_passes: 4 # centring
  lost_below: 0.01
  admit: always

categories: ${size.categories}
ops: [pytorch3d, fused] # the first that is installed; training on a CPU takes fused

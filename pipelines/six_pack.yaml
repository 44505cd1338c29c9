# 6-PACK. six_pack_dtm differs in the temporal slot alone.
defaults:
  - base/slots
  - _self_
  - size: small
  - camera: null
  - motion: translation
  - crop: cube
  - encoder: pspnet
  - temporal: none
  - history: fifo
  - head: six_pack
  - refinement: none
  - training: six_pack
  - optional base: host_${history}

branches:
  main:
    encoder: ${encoder}
    temporal: ${temporal}

loop:
  passes: ${size.passes}
  start_passes: 10 # re-centring
  lost_below: 0.01
  admit: always

categories: ${size.categories}
ops: [pytorch3d, fused] # the first that is installed; training on a CPU takes fused

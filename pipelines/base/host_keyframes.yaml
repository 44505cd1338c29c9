# @package _global_
# What history=keyframes means in 6-PACK and CAPTRA.
history:
  length: 1 # after the softmax of eq. 8, only the oldest frame has much effect
  spacing_deg: 180 # only the first frame's pose is given, so no other becomes a keyframe

training:
  start_share: 1.0
  keyframe_gap: 20
  encode_history: false # a first frame is stored at the pose that it was encoded at

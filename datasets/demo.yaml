# The clip of `geodtm demo`: a patterned object turned in a hand.
defaults: [objects, _self_]

splits:
  train: {clips: 1, frames: 120, annotated: 1}
  val: {clips: 1}
  test: {clips: 1}

frames: 120
width: 640
height: 480
focal: [0.9, 1.0]
diagonal: [0.2, 0.25]
plain_share: 0.0
clutter: [5, 7]
scenarios: {resting: 0, pushed: 0, held: 1, flying: 0}
distance: [2.8, 3.2]
turn_deg: [2, 3]
move: [0.015, 0.025]
camera_turn_deg: [0.3, 0.5]
occluder_share: 0.0

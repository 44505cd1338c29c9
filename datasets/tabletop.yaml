# After NOCS-REAL275: its six categories, resting on a table before a hand-held camera.
defaults: [objects, _self_]

splits:
  train: {clips: 400, frames: 24, annotated: 6}
  val: {clips: 12}
  test: {clips: 30}

frames: 40
width: 640
height: 480
focal: [0.88, 0.96]

categories: [bottle, bowl, camera, can, laptop, mug]
diagonal: [0.22, 0.26] # only sets the scale of the scene
upright_share: 1.0
clutter: [4, 6]
annotated: 6

scenarios: {resting: 1, pushed: 0, held: 0, flying: 0}
distance: [3.5, 5.5]
camera_turn_deg: [0.5, 2]
occluder_share: 0.15

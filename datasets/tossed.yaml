# After MOVi-E, at 0.1 m to its unit: objects lie on a floor, and others are thrown among them, at 12 frames a second.
# objects.yaml explains the settings that have no comment here.
staging: tossed

splits:
  train: {clips: 700, annotated: 20}
  val: {clips: 50}
  test: {clips: 50}

frames: 24
width: 256
height: 256
focal: [1.09375, 1.09375]

meshes: null
categories: [bag, bottle_can_cup, shoe]
category_share: 0.65 # of the resting objects; the others are arbitrary clutter, and are not annotated
plain_share: 0.3
longest_edge: [0.075, 0.3] # metres
resting: [10, 20]
thrown: [1, 3]
annotated: 6 # the thrown ones first

distance: [0.8, 1.2] # from camera to the middle of the floor, metres
camera_travel: [0, 0.4] # along a straight line in 26 frames, metres

light_change: 0.0
noise: 0.0
blur: 0.0

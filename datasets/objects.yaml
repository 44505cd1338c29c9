# Arbitrary rigid objects in clutter: what `realtime` trains on.
# [low, high] is a range from which each clip draws its own value.
staging: table # one subject on or above a table; tossed.yaml has another

splits: # each may replace any setting below
  train: {clips: 2000, frames: 10, annotated: 2}
  val: {clips: 40}
  test: {clips: 100}

frames: 40
width: 400
height: 300
focal: [0.9, 1.4] # image widths

meshes: null # a folder of meshes to use in place of procedural shapes
categories: [] # to draw objects from, at their natural sizes, in place of arbitrary shapes
diagonal: [0.1, 0.4] # of the subject's box, metres
upright_share: 0.7 # of objects on the table; the others lie on a side
plain_share: 0.3 # of objects, which have one colour and no pattern
clutter: [2, 7] # other objects on the table
annotated: 1 # objects with stored poses, at most: the subject, then clutter that stays in view

scenarios: {resting: 2, pushed: 2, held: 4, flying: 2} # relative weights
distance: [2.4, 6] # from camera to subject, box diagonals
turn_deg: [0.5, 10] # of a moving subject, mean a frame
move: [0.005, 0.12] # of a moving subject, box diagonals, mean a frame
camera_turn_deg: [0.1, 3.5] # round the subject, mean a frame
occluder_share: 0.3 # of clips, in which something passes in front of the subject

light_change: 1.0 # 0 is steady light
noise: 1.0 # 0 is exact depth and colour
blur: 1.0 # 0 is a sharp picture

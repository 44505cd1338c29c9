# Objects that hands and robots work with, seen by flawed sensors. docs/generator.md describes the scenes.
# [low, high] is a range from which each clip draws its own value. {name: weight} are relative chances.
staging: manipulation

splits: # each may replace any setting below
  train: # short windows round the subject, from any phase of an action
    clips: 8000
    frames: 10
    width: 224
    height: 224
    focal: [1.9, 3.2]
    close_up: true
    mid_action_share: 1.0
    clutter: [0, 3]
    subjects: {block: 2, carton: 1, category: 3, arbitrary: 4}
    holders: {hand: 5, claw: 1.5, gripper: 2, suction_cup: 1, stick: 0.5}
  val: {clips: 24}
  test: {clips: 60}

frames: 120
width: 640
height: 480
focal: [0.7, 1.1] # image widths; less where the subject would span over half of one
close_up: false # whether the picture stays centred on the subject, as a window of a larger one

subjects: {block: 2.5, carton: 1, category: 4.5, arbitrary: 2}
categories: [mug, mug, bottle, bottle, can, bowl, camera, shoe] # of `category`, near their natural sizes
meshes: null # a folder of meshes to use in place of all those
diagonal: [0.05, 0.25] # of an object's box, metres; blocks take the smaller sizes
plain_share: 0.3 # of objects other than blocks, which have one colour and no pattern
upright_share: 0.55 # of objects on the table; the others lie on a side
clutter: [0, 5] # other objects on the table
annotated: 1 # only the subject's poses are stored

moves: {carry: 3, stack: 1.5, hand_over: 1.5, push: 1.5, roll: 2.5, touch: 0.5}
turn_deg: [2.5, 9] # a frame, on average over a move; the peak is 1.5 times that
speed: [0.005, 0.016] # metres a frame, likewise
mid_action_share: 0.1 # of clips, which start at any phase; the others start at rest
holders: {hand: 6, claw: 1, gripper: 1.5, suction_cup: 1, stick: 0.5}
matching_colour_share: 0.15 # of holders, which have the subject's colour

distance: [0.5, 1.05] # from camera to subject, metres; more for large subjects
hand_held_share: 0.25 # of cameras; the others are fixed
sensors: {stereo: 5, time_of_flight: 3, structured_light: 2}

light_change: 1.0 # 0 is steady light, exposure and white balance
noise: 1.0 # 0 is exact depth, and colour that is in step with it
blur: 1.0 # 0 is a sharp picture

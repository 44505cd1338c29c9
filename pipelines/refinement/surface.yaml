# Registration with a model of the object that is built while tracking. docs/realtime.md describes the method.
_target_: geodtm.stages.realtime.refinement.SurfaceRefinement
restarts: 12 # poses tried in each frame while the object is lost

registration:
  # The most independent measurements that each term is worth.
  depth_samples: 60
  outline_samples: 30
  texture_samples: 70
  depth_sample_pixels: 2.5 # of the box's diagonal for each depth sample, as a sensor smooths a small object
  depth_points: 700 # surfels that are matched, about
  tolerance_diagonals: 0.02 # within which a surfel counts as matched, beside the sensor's noise
  colour_shift_pixels: 0.15 # by which colour may be out of register with depth
  colour_lag_frames: 0.1 # by which it may be out of step in time

mapping:
  keyframe_spacing_deg: 15
  max_keyframes: 96
  contour_points: 80 # of a view
  patches: 60 # of a view
  max_surfels: 8000
  max_surfel_weight: 10 # about the number of views over which a surfel is averaged
  object_colour_rate: 0.05 # the share of a histogram that one view replaces
  background_colour_rate: 0.3

hypotheses:
  motion_diagonals: 0.1 # the standard deviation of a frame's motion about the prediction
  motion_deg: 9
  resting_motion_deg: 1.5 # the same, of an object that has long rested before a moving camera
  score_drop: 0.08 # below the recent score, from which other poses are tried
  score_margin: 0.03 # by which another pose has to be better
  loose_turn_deg: 20 # tried each way about the axis that the frame pins least

labels: # the network runs when the score drops, and when its last labels are this far behind
  frames: 30 # 1 runs it on every frame
  view_deg: 10

presence: # each for the expected pose in an unbroken track, and for any pose at all
  matched: [0.1, 0.4] # the share of the surface
  score: [0.0, 0.36] # the share of all the evidence, hidden or not
  likeness: [0.45, 0.82] # the evidence that is found, against what is usual for this object
  weakest_term: [0.15, 0.5] # the same, for the worst of surface, outline and texture

calibration: # the confidence's logit; tools/calibrate.py fits it
  constant: 3.77
  drift: -1.00
  unexplained: -4.44
  contradicted: -12.82

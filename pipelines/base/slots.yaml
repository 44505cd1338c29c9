# @package _global_
# Every key of a pipeline. The shipped pipelines start from this and fill the slots that they use.

camera: null # follows the camera; without one, odometry runs only if the motion model heeds it
motion: null
crop: null
encoder: null
temporal: null
history: null # the class and settings of each branch's history
head: null # without one, nothing learnt runs
refinement: null
training: null
size: null # widths and point counts that the slots refer to

branches: null # name: {encoder, temporal}; the head gets each one's refined features

loop:
  passes: 1 # runs of the network a frame, each on a new crop
  start_passes: 1 # on the first frame; the pose with the best score is kept
  lost_below: 0.3 # the confidence below which the object is lost
  admit: tracked # which frames enter the history: tracked or always
  masks: true # use the masks that come with later frames
  centred_camera: true # refuse intrinsics whose principal point is far from the middle of the image
  range_m: [0.05, 4.0] # the working range; a start nearer or further is taken for a wrong unit of depth

categories: ignored # by the network; or shared: one network is told the category; or separate: one for each
ops: fused # or pytorch3d; of a list, the first that is installed, but training on a CPU takes fused
weights: null # a shipped name, a file or a run's folder; null finds the shipped weights that fit
device: cpu
seed: 0

# NOCS-REAL275 (Wang et al. 2019; non-commercial use). Change a value with data.KEY=VALUE.
#
#   real_train/scene_N/NNNN_{color,depth,mask,coord}.png, NNNN_meta.txt    poses are fitted from the coordinate maps
#   real_test/scene_N/...                                                  poses come from gts/
#   gts/real_test/results_real_test_scene_N_NNNN.pkl
#   obj_models/real_{train,test}/NAME.txt                                  box sizes

intrinsics: [591.0125, 590.16775, 322.525, 244.11084] # fx, fy, cx, cy
depth_scale: 1000 # units per metre
categories: [bottle, bowl, camera, can, laptop, mug] # classes 1 to 6
symmetry_axes: {bottle: 1, bowl: 1, can: 1} # the mug counts as asymmetric, as it does for both trackers
validation_scenes: 1 # the last training scenes are held out as the val split

# YCBInEOAT (Wen et al. 2020): robots handle five YCB objects in nine videos. Change a value with data.KEY=VALUE.
#
#   VIDEO/{rgb,depth,gt_mask,annotated_poses}/, VIDEO/cam_K.txt    as its archives unpack
#   models/OBJECT/points.xyz, textured_simple.obj                  YCB-Video's models, which are a download of their own

models: null # their folder; by default one with `models` in its name, among the videos or beside their folder
videos: # of each object, in the order of the published tables
  003_cracker_box: [cracker_box_reorient, cracker_box_yalehand0]
  021_bleach_cleanser: [bleach0, bleach_hard_00_03_chaitanya]
  004_sugar_box: [sugar_box1, sugar_box_yalehand0]
  005_tomato_soup_can: [tomato_soup_can_yalehand0]
  006_mustard_bottle: [mustard0, mustard_easy_00_02]

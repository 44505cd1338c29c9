# TUM RGB-D (Sturm et al. 2012). Change a value with data.KEY=VALUE.

depth_scale: 5000 # units per metre
max_offset_s: 0.02 # between a colour image and its depth image
cameras: # fx, fy, cx, cy; chosen by the name in rgb.txt's header or of the folder
  freiburg1: [517.3, 516.5, 318.6, 255.3]
  freiburg2: [520.9, 521.0, 325.1, 249.7]
  freiburg3: [535.4, 539.2, 320.1, 247.6]

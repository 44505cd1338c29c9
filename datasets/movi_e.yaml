# MOVi-E (Greff et al. 2022). Change a value with data.KEY=VALUE.
#
#   movi_e-{train,validation,test}.tfrecord-NNNNN-of-NNNNN, or a Kubric output folder for each video

metres_per_unit: 0.1 # which makes objects 7.5 to 30 cm long and about 1 m away, as in REAL275
frame_rate: 12
require_all_shards: true

categories: # the paper's three; other objects are only clutter
  Shoe: shoe
  Bag: bag
  Bottles and Cans and Cups: bottle_can_cup
symmetry_axes: {bottle_can_cup: 2}

labels: # in the order of the shards' numbers
  - Action Figures
  - Bag
  - Board Games
  - Bottles and Cans and Cups
  - Camera
  - Car Seat
  - Consumer Goods
  - Hat
  - Headphones
  - Keyboard
  - Legos
  - Media Cases
  - Mouse
  - None
  - Shoe
  - Stuffed Toys
  - Toys

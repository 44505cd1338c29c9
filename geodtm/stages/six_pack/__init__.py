"""6-PACK (Wang et al. 2020): ordered keypoints, learnt without labels, on a grid of anchors."""

# Recent frames, and in the oldest place a keyframe from a similar viewpoint.
_target_: geodtm.dtm.KeyframeHistory
length: 2
spacing_deg: 30
detach: false # both ends of a match are trained

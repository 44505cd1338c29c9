_target_: geodtm.stages.realtime.encoder.LightEncoder
point_channels: 32
rgb_channels: 16
neighbours: 12

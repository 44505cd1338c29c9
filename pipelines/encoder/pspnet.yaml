_target_: geodtm.stages.six_pack.encoder.SixPackEncoder
stages: ${size.six_pack.stages}
pyramid: ${size.six_pack.pyramid}
decoder: ${size.six_pack.decoder}
embedding: ${size.six_pack.embedding}
point_channels: ${size.six_pack.point_channels}
dropout: ${size.six_pack.dropout}
cues: ${size.aided}

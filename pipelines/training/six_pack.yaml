defaults: [host, _self_]

steps: ${size.six_pack.steps}
batch: ${size.six_pack.batch}
learning_rate: ${size.six_pack.learning_rate}
schedule: ${size.six_pack.schedule}
weight_decay: 0.0
colour_jitter: 0.25
prior_noise: ${size.six_pack.noise}

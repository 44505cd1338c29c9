defaults: [host, _self_]

steps: ${size.captra.steps}
batch: ${size.captra.batch}
learning_rate: ${size.captra.learning_rate}
schedule: ${size.captra.schedule}
weight_decay: 0.0001
colour_jitter: 0.0
prior_noise: ${size.captra.noise}

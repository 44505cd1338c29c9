# realtime's DTM. Under the printed softmax only the oldest frame would count, and differences would be mostly f.
defaults: [dtm, _self_]

neighbours: 6
normalisation: layer
temperature: 0.1
unit_peak: true

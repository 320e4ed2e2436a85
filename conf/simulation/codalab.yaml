# The challenge's second phase: a long beam spot and thin barrel sensors.
defaults: [kaggle]
beam_sigma_z: 55.0
barrel_depth: 1.0
primaries_only: true

# The challenge's first phase: a short beam spot and thick sensors.
pileup: 200
beam_sigma_z: 5.5
beam_sigma_xy: 0.015
barrel_depth: 2.0
disc_depth: 2.0
primaries_only: false
particles_per_collision: 34.6
decays_per_collision: 2.5
interaction_rate: 4.7
efficiency: 0.997
noise_per_module: 0.94
dense_jets: 0

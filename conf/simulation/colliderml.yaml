# For detector=odd: a long beam spot, no noise, and many soft secondaries, as in ColliderML's Geant4 events.
defaults: [kaggle]
beam_sigma_z: 55.5
beam_sigma_xy: 0.0125
interaction_rate: 7.0
noise_per_module: 0.3  # it stands for the single hits of soft electrons
dense_jets: 3

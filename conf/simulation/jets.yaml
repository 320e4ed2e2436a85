# Cores of TeV jets over little pile-up.
defaults: [kaggle]
pileup: 20
beam_sigma_z: 55.0
dense_jets: 40
noise_per_module: 0.1

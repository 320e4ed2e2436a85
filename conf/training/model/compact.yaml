# Every network of the accurate and fast presets. Widths are best as multiples of 8.
# Each field is described in pairnet/training/compact/settings.py.
kind: compact
hidden:
  pair: [16, 16]
  seed: [32, 32]
  quality: [64, 64]
  claim: [64, 64]
  cluster: [32]
  match: [32]
events: 40  # all are held in memory, 10 MB each
depth_spread: 0.2  # so that the networks do not rely on one sensor depth
steps: 12000
accelerator: cpu  # too small to gain from a GPU
# The first rounds bootstrap one stage at a time, on events thinned by their truth.
# Later ones run the complete tracker, and mine its errors.
rounds:
  - {stages: [cluster, pair], effort: 0.15}
  - {stages: [pair, seed], effort: 0.15}
  - {stages: [seed, quality], effort: 0.15}
  - {stages: [pair, seed, quality, claim, secondary_seed], effort: 0.3}
  - {stages: [cluster, pair, seed, quality, claim, secondary_seed], effort: 1.0}
  - {stages: [secondary_quality, match], effort: 0.6}
presets: [accurate, accurate, accurate, accurate, fast]
windows: {rarest: 1.5e-4, rarest_displaced: 5.0e-5, quantile: 0.995, purity: 3.0e-5}
without_cells: 0.5
sparse_copies: 3
examples: 12000
batch_size: 2048
max_epochs: 40
learning_rate: 0.01
weight_decay: 0.02
fine_tuning_factor: 0.1

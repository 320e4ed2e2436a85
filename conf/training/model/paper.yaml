# The published network on its 27 features, and the two smaller networks distilled from it.
# Each field is described in pairnet/training/all_pairs/settings.py.
kind: all_pairs
role: paper
hidden: [4096, 2048, 2048, 2048, 1024]
narrow_hidden: [256, 256, 256]
pruner_hidden: [64, 64, 64]
activation: relu
frame: pair
events: null
depth_spread: 0.04
steps: 5000
accelerator: auto  # a CUDA GPU, if there is one
cpu_batch_size: 512
gpu_batch_size: 131072
gpu_workers: 12
checkpoint_steps: 1000
optimiser: {name: Muon, lr: 0.002, weight_decay: 0.01}
fine_tuning_factor: 0.2
sampling:
  random: 0.3
  near: 0.3
  hard: 1.1
  suspects: 16.0
  proposals: 128.0
  near_weight: 0.03
  without_cells: 0.25
  true_per_event: 150000
  repeats: 1.0
  mixed_events: 32
windows: {rarest: 1.5e-4, rarest_displaced: 1.5e-4, quantile: 0.995, purity: 4.0e-4}

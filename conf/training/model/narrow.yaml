# The 27-feature network at the size that suits a CPU, and the pruner distilled from it.
defaults: [paper]
hidden: [256, 256, 256]
steps: 25000
cpu_batch_size: 4096
checkpoint_steps: 2500
optimiser: {lr: 0.008}

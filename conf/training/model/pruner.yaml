# Only the 27-feature network that filters the pairs for a larger one.
defaults: [narrow]
role: paper_pruner
hidden: [64, 64, 64]
optimiser: {lr: 0.016}

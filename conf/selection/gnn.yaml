# As in the GNN and transformer papers. For their pixel-only figures, add volumes=[7,8,9].
defaults: [default]
min_pt: 0.9
min_hits: 3
min_layers: 3

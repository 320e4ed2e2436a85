# Tracks that start in the pixels, with no extension. docs/presets.md describes each key.
passes:
  - {kind: prompt, quality: 0.7, pair_logit: -3.5, seed_logit: -1, min_pt: 0.32, beam_sigmas: 3, by_charge: true,
     link_share: 0.45, barrels: [50, 150], discs: [750, 1200], pairs_per_hit: 8, seeds_per_hit: 1, dip: 0.01,
     settled: 0.1, backward_layers: 3}
  - {kind: prompt, quality: 0.7, pair_logit: -4.5, seed_logit: 0, min_pt: 0.15, beam_sigmas: 2.5, by_charge: true,
     link_share: 0.1, barrels: [50, 150], discs: [0, 1000], seeds_per_hit: 1, dip: 0.018, settled: 0.5,
     backward_layers: 3}
  - {kind: prompt, quality: 0.2, pair_logit: -6, seed_logit: -2, min_pt: 0.14, by_charge: true, pairs_per_hit: 48,
     link_share: 0.7, barrels: [0, 300], discs: [0, 1600], seeds_per_hit: 2, dip: 0.02, settled: 0.3,
     two_layer_logit: -0.5, backward_layers: 3}
  # High-pT tracks whose seed has a hole.
  - {kind: prompt, quality: 0.2, pair_logit: -8, seed_logit: -3, min_pt: 0.8, beam_sigmas: 3, by_charge: true,
     link_share: 0.005, barrels: [0, 150], discs: [0, 1000], seeds_per_hit: 1, dip: 0.02, settled: 0.3}
  - {kind: prompt, quality: 0.2, pair_logit: -5, seed_logit: -3, min_pt: 0.45, beam_sigmas: 3, link_share: 0.2,
     barrels: [200, 800], discs: [1100, 3000], seeds_per_hit: 1, dip: 0.03, settled: 0.3}
  # Decays of strange particles.
  - {kind: displaced, quality: 0.4, pair_logit: -4, seed_logit: -1, by_charge: true, cluster_slack: 1, window_hits: 18,
     link_share: 0.45, barrels: [0, 150], discs: [650, 1200], seeds_per_hit: 1, dip: 0.05, settled: 0.3}

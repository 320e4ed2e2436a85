# The highest score. docs/presets.md describes each key.
passes:
  - {kind: prompt, quality: 0.85, pair_logit: -4, seed_logit: -1, min_pt: 0.6, by_charge: true, link_share: 0.1,
     barrels: [50, 150], discs: [0, 1200], seeds_per_hit: 1, backward_layers: 5}
  - {kind: prompt, quality: 0.8, pair_logit: -4, pair_sum: -5, seed_logit: -2, min_pt: 0.2, by_charge: true,
     link_share: 0.05, barrels: [50, 400], discs: [0, 1400], seeds_per_hit: 2, dip: 0.04, settled: 0.4,
     backward_layers: 5}
  - {kind: prompt, quality: 0.4, pair_logit: -5.5, pair_sum: -8, seed_logit: -4, link_share: 0.01, pairs_per_hit: 16,
     seeds_per_hit: 2, dip: 0.04}
  # High-pT tracks whose seed has a hole.
  - {kind: prompt, quality: 0.2, pair_logit: -9, seed_logit: -5, min_pt: 0.7, seeds_per_hit: 2, dip: 0.04}
  - {kind: displaced, quality: 0.6, pair_logit: -5.5, pair_sum: -8, seed_logit: -4, link_share: 0.4, dip: 0.06,
     by_charge: true, cluster_slack: 1, window_hits: 35, extend: 1}
  - {kind: displaced, quality: 0.5, pair_logit: -7, pair_sum: -11, seed_logit: -4, pairs_per_hit: 48, dip: 0.04,
     link_share: 0.004, by_charge: true, cluster_slack: 1.05, window_hits: 20, seeds_per_hit: 2, settled: 0.4,
     two_layer_logit: -2.5, extend: 1}
  # Products of nuclear interactions.
  - {kind: secondary, quality: 0.3, seed_logit: -4.5, min_pt: 0.14, window_hits: 85, settled: 0.4}
  - {kind: displaced, quality: 0.08, pair_logit: -7, pair_sum: -12.5, seed_logit: -5.5, pairs_per_hit: 80, dip: 0.045,
     link_share: 0.004, by_charge: true, cluster_slack: 1.05, window_hits: 180, seeds_per_hit: 8, settled: 0.4,
     two_layer_logit: -2.5, extend: 1}
min_quality: 0.6
loopers: true

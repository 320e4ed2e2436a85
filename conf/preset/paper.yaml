# The published second-place system. docs/presets.md describes each key.
paper:
  network: auto
  prune: null
  threshold: null
  pairs_per_hit: 24
  large_pairs_per_hit: 50
  misses: 1.0  # the published system allows none
  circle: 5.0
  margin: 1.5
  retries: 1
  stages:
    - {kind: prompt, hits: 8, quality: 0.0, seed_recall: 0.9, recall: 0.95, min_pt: 0.5, by_charge: true, link_share: 0.1}
    - {kind: prompt, hits: 8, quality: 0.0, seed_recall: 0.95, recall: 0.97, min_pt: 0.2, by_charge: true, link_share: 0.05}
    - {kind: prompt, hits: 6, quality: -1.0, seed_recall: 0.97, recall: 0.97, link_share: 0.02, seed_sigmas: 4}
    - {kind: displaced, hits: 6, quality: -1.0, seed_recall: 0.98, recall: 0.99, link_share: 0.03, dip: 0.12}
    - {kind: prompt, hits: 4, quality: -2.0, seed_recall: 0.97, recall: 0.97, link_share: 0.02, seed_sigmas: 4}
    - {kind: displaced, hits: 4, quality: -1.0, seed_recall: 0.98, recall: 0.99, link_share: 0.03, dip: 0.12, extend: 0.995}

# Helix unrolling, which needs no model. It looks for tracks from a short beam spot. docs/presets.md describes each key.
dbscan:
  stages:
    - {size: 9, eps: 0.004, rates: 60}
    - {size: 7, eps: 0.006, rates: 100}
    - {size: 5, eps: 0.006, rates: 100}
    - {size: 4, eps: 0.006, rates: 60}
  offsets: [0, 3, -3, 6, -6, 9, -9, 12, -12]
  rates: [2.0e-6, 4.0e-3]
  reach: 2.5

# The layers of the TrackML detector, in mm and radians. Each field is described in pairnet/detector/module_table.py.
# sizes: [module_t, module_minhu, module_maxhu, module_hv, pitch_u, pitch_v, readout_hu]
barrels:
  - {volume: 8, radii: [32, 72, 116, 172], stave_counts: [16, 32, 52, 78], ring_count: 14, ring_spacing: 70,
     stagger: 0.25, tilt: 0.14, sizes: [0.15, 8.4, 8.4, 36, 0.05, 0.05625, 8.4]}
  - {volume: 13, radii: [260, 360, 500, 660], stave_counts: [40, 56, 78, 102], ring_count: 21, ring_spacing: 103,
     stagger: 1.5, tilt: -0.15, sizes: [0.25, 24, 24, 54, 0.08, 1.2, 24]}
  - {volume: 17, radii: [820, 1020], stave_counts: [120, 152], ring_count: 21, ring_spacing: 103,
     stagger: 1.5, tilt: -0.15, sizes: [0.35, 24, 24, 54, 0.12, 10.8, 24]}
end_caps:
  - volumes: [7, 9]
    positions: [600, 700, 820, 960, 1100, 1300, 1500]
    rings:
      - {radius: 66, module_count: 40, offsets: [2.5, -2, 2, -2.5], sizes: [0.15, 8.4, 8.4, 36, 0.05, 0.05625, 8.4]}
      - {radius: 140, module_count: 68, offsets: [2, -2], sizes: [0.15, 8.4, 8.4, 36, 0.05, 0.05625, 8.4]}
    numbering: "011010110110101101101101011011010110110110101101101011"
  - volumes: [12, 14]
    positions: [1220, 1500, 1800, 2150, 2550, 2950]
    rings:
      - {radius: 318, module_count: 54, offsets: [-1.5, -4.5], sizes: [0.25, 16.4, 24.2, 78, 0.08, 1.2, 24.2]}
      - {radius: 470, module_count: 56, offsets: [4.5, 1.5], sizes: [0.25, 24.2, 32.2, 78, 0.08, 1.2, 32.2]}
      - {radius: 622, module_count: 60, offsets: [-1.5, -4.5], sizes: [0.25, 32.2, 40, 78, 0.08, 1.2, 40]}
    numbering: "0122012012102102102102102102102120120120120120120210210210212012012012012012012012012"
  - volumes: [16, 18]
    positions: [1220, 1500, 1800, 2150, 2550, 2950]
    rings:
      - {radius: 828, module_count: 48, offsets: [-2.5, -5.5], sizes: [0.35, 54, 64.2, 78, 0.12, 10.4, 64.2]}
      - {radius: 942, module_count: 50, offsets: [5.5, 2.5], sizes: [0.35, 66, 72, 78, 0.12, 10.4, 72]}
    numbering: "01101010101010101010101010101010101010101010101010101010101101010101010101010101010101010101010101"

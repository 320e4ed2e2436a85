# The layers of the OpenDataDetector with ColliderML's ids, in mm and radians.
# Each field is described in pairnet/detector/module_table.py.
# sizes: [module_t, module_minhu, module_maxhu, module_hv, pitch_u, pitch_v, readout_hu]
barrels:
  - {volume: 17, radii: [32, 68, 114, 170], stave_counts: [16, 32, 52, 78], ring_count: 14, ring_spacing: 72.5,
     tilt: 0.12, sides: [[0.21294, -0.21548, 0]], sizes: [0.0625, 8.4, 8.4, 36, 0.05, 0.05, 8.4]}
  - {volume: 24, radii: [260, 360, 500, 660], stave_counts: [40, 56, 78, 102], ring_count: 21, ring_spacing: 108.5,
     tilt: -0.15, sides: [[0, 0, 0]], sizes: [0.1, 24, 24, 54, 0.08, 0.5, 24]}
  - {volume: 29, radii: [820, 1020], stave_counts: [60, 80], ring_count: 21, ring_spacing: 108.5, tilt: -0.15,
     sides: [[-3.27283, 0.49464, -0.04], [3.26294, -0.49315, 0]], sizes: [0.125, 48, 48, 54, 0.1, 108, 48]}
end_caps:
  - volumes: [16, null]
    first_layer: 4
    positions: &pixel_discs [620, 720, 840, 980, 1120, 1320, 1520]
    rings:
      - &p1 {radius: 76, module_count: 24, phi: 0, offsets: [-4.4, -3.2], normals: [-1],
             sizes: [0.0625, 8.5, 14.5, 34, 0.05, 0.05, 16.5]}
      - &p2 {radius: 139, module_count: 36, phi: 0, offsets: [2.6, 3.8], normals: [-1],
             sizes: [0.0625, 10.5, 16.5, 34, 0.05, 0.05, 16.5]}
  - volumes: [null, 18]
    positions: *pixel_discs
    rings:
      - {<<: *p1, offsets: [-3.2, -4.4], normals: [1]}
      - {<<: *p2, offsets: [3.8, 2.6], normals: [1]}
  - volumes: [23, null]
    positions: &short_strip_discs [1300, 1550, 1850, 2200, 2550, 2950]
    rings:
      - &s1 {radius: 318, module_count: 42, phi: 0, offsets: [-7.5, -2.5], normals: [1, -1],
             sizes: [0.1, 18.4, 32.2, 78, 0.08, 0.5, 56.4]}
      - &s2 {radius: 470, module_count: 42, phi: 0.0747998, offsets: [2.5, 7.5], normals: [1, -1],
             sizes: [0.1, 30.2, 44, 78, 0.08, 0.5, 56.4]}
      - &s3 {radius: 622, module_count: 42, phi: 0, offsets: [-7.5, -2.5], normals: [1, -1],
             sizes: [0.1, 40.8, 56.4, 78, 0.08, 0.5, 56.4]}
  - volumes: [null, 25]
    positions: *short_strip_discs
    rings:
      - {<<: *s1, offsets: [-2.5, -7.5], normals: [-1, 1]}
      - {<<: *s2, offsets: [7.5, 2.5], normals: [-1, 1]}
      - {<<: *s3, offsets: [-2.5, -7.5], normals: [-1, 1]}
  - volumes: [28, null]
    positions: &long_strip_discs [1300, 1600, 1900, 2250, 2600, 3000]
    rings:
      - &l1 {radius: 820, module_count: 96, side_count: 2, phi: 0, offsets: [-25.5, -20.5, -4.5, -9.5],
             normals: [1, 1, -1, -1], stereo: [-0.02, 0.02, 0.02, -0.02], sizes: [0.125, 53.2, 58.6, 78, 0.125, 156, 70]}
      - &l2 {<<: *l1, radius: 990, offsets: [4.5, 9.5, 25.5, 20.5], sizes: [0.125, 64.6, 70, 78, 0.125, 156, 70]}
  - volumes: [null, 30]
    positions: *long_strip_discs
    rings:
      - {<<: *l1, offsets: [-4.5, -9.5, -25.5, -20.5], normals: [-1, -1, 1, 1], stereo: [0.02, -0.02, -0.02, 0.02]}
      - {<<: *l2, offsets: [25.5, 20.5, 4.5, 9.5], normals: [-1, -1, 1, 1], stereo: [0.02, -0.02, -0.02, 0.02]}

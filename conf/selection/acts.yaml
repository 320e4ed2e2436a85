# As in ACTS's example scripts for the OpenDataDetector.
defaults: [default]
min_pt: 1.0
max_eta: 3.0
min_hits: 9
max_radius: 24.0
track_min_hits: 7

# The particles that efficiency is measured on.
min_pt: 0.15  # GeV
max_eta: 4.0
min_hits: 4
min_layers: 0
max_radius: null  # of the production vertex, mm
primaries: false  # only particles from the collisions
# The tracks that count.
track_min_pt: 0.0  # fitted, GeV
track_min_hits: 3
track_min_quality: 0.0  # needs a pairnet run

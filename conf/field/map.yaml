path: ???  # ACTS's r-z text format: a line "r z Br Bz" for each node, in mm and tesla

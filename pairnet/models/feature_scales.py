"""The scales by which the compact networks' features are divided. Changing one invalidates stored models."""

Z_SCALE = 200  # mm, of a hit's z
Z0_SCALE = 20  # mm, of a track's distance from the beam spot's center
D0_SCALE = 10  # mm
INVERSE_CURVATURE_SCALE = 300  # mm
LLR_SCALE = 4  # of one hit's log-likelihood ratio, and of a logit
TOTAL_LLR_SCALE = 8  # of a sum over a track
MARGIN_SCALE = 2  # of a difference between two hits
PROXIMITY_SCALE = 16  # of `module_proximity`
PATH_EXCESS_SCALE = 0.25  # of a cluster's relative excess in path length

# Added before a logarithm, so that it stays finite.
D0_FLOOR = 0.05  # mm
D0_PULL_FLOOR = 0.5
CURVATURE_FLOOR = 1e-4  # 1/mm
QOPT_FLOOR, TRIPLET_QOPT_FLOOR = 0.1, 0.2  # e/GeV
PROBABILITY_FLOOR = 1e-3

"""Training: one Lightning module, the sampling of its examples, and the calibration of the search windows."""

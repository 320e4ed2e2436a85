"""The Kalman fitter and smoother, and the fits of two and three hits. None of them needs a network."""

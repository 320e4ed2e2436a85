"""Helices, material effects, the Kalman step and navigation. Lengths are in mm and momenta in GeV."""

"""Training of the 27-feature networks, with events on the device and hard negatives mined from all pairs."""

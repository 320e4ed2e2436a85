"""The modules, layers, field and material of a detector, as data."""

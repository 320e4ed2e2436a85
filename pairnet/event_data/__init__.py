"""The tables of an event, its measurements and clusters, the space-point grid, track records and truth."""

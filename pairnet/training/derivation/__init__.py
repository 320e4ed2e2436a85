"""Deriving from labelled events what the user did not state: layers, readout, field, material and resolution."""

"""The commands: Hydra at the edge, progress and messages."""

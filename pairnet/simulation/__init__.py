"""Simulated events: particles, their transport, and the cells that they light."""

"""Training of the compact networks, on examples mined from the running tracker."""

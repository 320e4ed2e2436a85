"""The features of each network, the forward passes in numba and in torch, and the model file."""

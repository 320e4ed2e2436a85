"""The torch module of every trainable network."""

from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn

from pairnet.backend.arrays import FeatureTable
from pairnet.models.compact_mlp import Layers
from pairnet.models.model_file import fold_standardization
from pairnet.models.torch_mlp import compute_logits

MIN_SIGMA = 1e-6  # an input whose standard deviation is below this counts as constant


class Perceptron(nn.Module):
    """A dense network on inputs that are standardized as in `sample`, which has a row for each example."""

    mean: Tensor
    scale: Tensor

    def __init__(self, sample: FeatureTable, hidden_widths: list[int], activation: str = "relu") -> None:
        super().__init__()
        self.activation = activation
        sigma = sample.std(axis=0, dtype=float)
        # An input that never varied, such as cells in events without them, must not matter later.
        scale = np.where(sigma > MIN_SIGMA, 1 / np.maximum(sigma, MIN_SIGMA), 0)
        self.register_buffer("mean", torch.tensor(sample.mean(axis=0, dtype=float), dtype=torch.float32))
        self.register_buffer("scale", torch.tensor(scale, dtype=torch.float32))
        self.linears = nn.ModuleList(nn.Linear(a, b) for a, b in pairwise([sample.shape[1], *hidden_widths, 1]))
        if activation == "selu":  # which normalizes itself only from this initialization
            for weight, bias in self.get_layers():
                nn.init.kaiming_normal_(weight, nonlinearity="linear")
                nn.init.zeros_(bias)

    @classmethod
    def from_layers(cls, sample: FeatureTable, layers: Layers, activation: str) -> "Perceptron":
        """The inverse of `export_layers`: a network that computes what `layers` do."""
        network = cls(sample, [len(bias) for _, bias in layers[:-1]], activation)
        network.scale[network.scale == 0] = 1  # keeps the weights of inputs that are constant in this sample
        weight, bias = layers[0]
        standardized = weight / network.scale.numpy(), bias + weight @ network.mean.numpy()
        for parameters, layer in zip(network.get_layers(), [standardized, *layers[1:]], strict=True):
            for parameter, values in zip(parameters, layer, strict=True):
                parameter.data.copy_(torch.tensor(values))
        return network

    def get_layers(self) -> list[tuple[Tensor, Tensor]]:
        return [(layer.weight, layer.bias) for layer in self.modules() if isinstance(layer, nn.Linear)]

    def forward(self, inputs: Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
        return compute_logits(self.get_layers(), self.activation, (inputs - self.mean) * self.scale, dtype)

    def export_layers(self) -> Layers:
        """Weights and biases, with the standardization folded into the first layer."""
        layers = [
            (weight.numpy(force=True).copy(), bias.numpy(force=True).copy()) for weight, bias in self.get_layers()
        ]
        return fold_standardization(layers, self.mean.numpy(force=True), self.scale.numpy(force=True))

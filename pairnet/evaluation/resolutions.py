"""The residuals and the pulls of the fitted parameters, as histograms that add up over events."""

from dataclasses import dataclass, field

import hist
import numpy as np
import pandas as pd

from pairnet.backend.arrays import Array, FloatArray
from pairnet.fitting.perigee import PARAMETERS

VARIABLE_EDGES = {"pt": np.array([0.1, 0.2, 0.3, 0.5, 0.7, 1, 2, 3, 5, 10, 30]), "eta": np.linspace(-4, 4, 17)}
# Bins are uniform in asinh(value / scale), so that one axis resolves widths from the scale to 10,000 times it.
SCALES = {"d0": 5e-3, "z0": 5e-3, "phi": 5e-5, "theta": 2e-5, "qop": 1e-4, "pull": 1.0}
AXIS = hist.axis.Regular(600, -12, 12)
ONE_SIGMA_QUANTILES = (0.15866, 0.5, 0.84134)
MIN_BIN_TRACKS = 20
QUANTITIES = ("residual", "pull")


@dataclass
class Resolutions:
    """Of the prompt particles that are matched by double majority."""

    counts: dict[tuple[str, str, str], hist.Hist] = field(default_factory=dict)  # by quantity, parameter and variable

    def add_tracks(self, tracks: pd.DataFrame) -> None:
        for name in PARAMETERS:
            table = tracks[tracks["matched_double_majority"]].dropna(subset=[name, f"true_{name}"])
            residual = table[name] - table[f"true_{name}"]
            residual = (residual + np.pi) % (2 * np.pi) - np.pi if name == "phi" else residual
            for quantity, values in zip(
                QUANTITIES, (residual / SCALES[name], residual / table[f"{name}_error"]), strict=True
            ):
                for variable, edges in VARIABLE_EDGES.items():
                    if (key := (quantity, name, variable)) not in self.counts:
                        self.counts[key] = hist.Hist(hist.axis.Variable(edges), AXIS)
                    self.counts[key].fill(table[f"true_{variable}"].to_numpy(), np.arcsinh(values.to_numpy()))

    def get_edges(self, quantity: str, name: str) -> FloatArray:
        return np.sinh(AXIS.edges) * SCALES[name if quantity == "residual" else quantity]

    def _compute_summary(self, counts: FloatArray, edges: FloatArray) -> tuple[float, float, float]:
        if (total := counts.sum()) < MIN_BIN_TRACKS:
            return np.nan, np.nan, total
        low, median, high = np.interp(ONE_SIGMA_QUANTILES, np.append(0, counts.cumsum()) / total, edges)
        return median, (high - low) / 2, total

    def compute_curves(self, quantity: str, name: str, variable: str) -> Array:
        """(3, bin_count): the median, half the central 68% interval, and the track count."""
        edges = self.get_edges(quantity, name)
        return np.array([self._compute_summary(row, edges) for row in self.counts[quantity, name, variable].values()]).T

    def get_distribution(self, quantity: str, name: str) -> FloatArray:
        return self.counts[quantity, name, "pt"].values(flow=True)[:, 1:-1].sum(axis=0)

    def compute_total(self, quantity: str, name: str) -> tuple[float, float, float]:
        """As one bin of `compute_curves`."""
        return self._compute_summary(self.get_distribution(quantity, name), self.get_edges(quantity, name))

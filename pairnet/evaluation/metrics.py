"""Efficiency, fake and duplicate rates, as counts that add up over events."""

from dataclasses import dataclass, field
from typing import Any

import hist
import numpy as np
from hist.intervals import clopper_pearson_interval

from pairnet.backend.arrays import Array, FloatArray
from pairnet.evaluation.matching import MATCHINGS, MatchedEvent, Selection
from pairnet.evaluation.resolutions import QUANTITIES, VARIABLE_EDGES, Resolutions
from pairnet.fitting.perigee import PARAMETERS

BIN_EDGES: dict[str, Any] = {
    "pt": [0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.7, 1, 1.5, 2, 3, 5, 10, 30],
    "eta": np.linspace(-4, 4, 21),
    "radius": [0, 1, 10, 25, 50, 100, 150, 220, 300, 400, 600, 1000],
    "phi": np.linspace(-np.pi, np.pi, 17),
    "pileup": [0, 2, 10, 20, 40, 60, 80, 100, 120, 140, 160, 180, 200, 250, 300, 500, 1000, 2000],
    "distance": [1e-3, 2e-3, 5e-3, 0.01, 0.02, 0.03, 0.05, 0.1, 0.2, 0.5, 1, 3],
}
RATE_VARIABLES = {
    "efficiency": ("pt", "eta", "phi", "radius", "pileup", "distance"),
    "fake_rate": ("pt", "eta"),
    "duplicate_rate": ("pt", "eta"),
}
FIT_KEYS = ("median", "width", "tracks")
JSON_DIGITS = 7


def compute_rate(passed: FloatArray, total: FloatArray) -> Array:
    """(3, n): the rate and the two ends of its 68% Clopper-Pearson interval; NaN where the total is zero."""
    with np.errstate(invalid="ignore", divide="ignore"):
        return np.where(total > 0, [passed / total, *clopper_pearson_interval(passed, total)], np.nan)


def _convert_to_json(values: FloatArray) -> Any:
    """For JSON, which has no NaN."""
    return [None if np.isnan(value) else round(float(value), JSON_DIGITS) for value in values]


@dataclass
class Metrics:
    selection: Selection
    scores: dict[int, dict[str, float]] = field(default_factory=dict)  # by event
    phases: dict[int, str] = field(default_factory=dict)
    resolutions: Resolutions = field(default_factory=Resolutions)
    counts: dict[tuple[str, str, str], hist.Hist] = field(default_factory=dict)  # by matching, rate and variable

    def add_event(self, event_id: int, matched: MatchedEvent) -> None:
        self.scores[event_id], self.phases[event_id] = matched.scores, matched.phase
        self.resolutions.add_tracks(
            matched.tracks[matched.tracks["particle_id"].isin(matched.particles["particle_id"])]
        )
        tracks, particles = matched.tracks, matched.particles
        for name in MATCHINGS:
            outcomes = {
                "efficiency": (particles, particles[f"found_{name}"]),
                "fake_rate": (tracks, ~tracks[f"matched_{name}"]),
                "duplicate_rate": (particles, particles[f"duplicated_{name}"]),
            }
            for rate, (table, passed) in outcomes.items():
                for variable in RATE_VARIABLES[rate]:
                    empty = hist.Hist(hist.axis.Variable(BIN_EDGES[variable]), hist.axis.Boolean())
                    self.counts.setdefault((name, rate, variable), empty).fill(
                        table[variable].to_numpy(), passed.to_numpy()
                    )

    def compute_curve(self, matching: str, rate: str, variable: str) -> Array:
        failed, passed = self.counts[matching, rate, variable].values().T
        return compute_rate(passed, passed + failed)

    def compute_total(self, matching: str, rate: str) -> dict[str, Any]:
        failed, passed = self.counts[matching, rate, "pt"].values(flow=True).sum(axis=0)[:, None]
        value, low, high = _convert_to_json(compute_rate(passed, passed + failed)[:, 0])
        return {"value": value, "low": low, "high": high, "passed": int(passed[0]), "total": int((passed + failed)[0])}

    def _summarize_fit(self, name: str) -> dict[str, Any]:
        summary = {}
        for quantity in QUANTITIES:
            summary[quantity] = dict(
                zip(FIT_KEYS, _convert_to_json(np.array(self.resolutions.compute_total(quantity, name))), strict=True)
            )
            for variable in VARIABLE_EDGES:
                curves = self.resolutions.compute_curves(quantity, name, variable)
                summary[f"{quantity}/{variable}"] = dict(zip(FIT_KEYS, map(_convert_to_json, curves), strict=True))
        return summary

    def build_summary(self) -> dict[str, Any]:
        names = list(next(iter(self.scores.values())))
        table = np.array([[scores[name] for name in names] for scores in self.scores.values()])
        phases = np.array(list(self.phases.values()))
        means = {
            phase: dict(zip(names, _convert_to_json(table[phases == phase].mean(axis=0)), strict=True))
            for phase in dict.fromkeys(self.phases.values())
        }
        return {
            "selection": str(self.selection),
            "track_selection": self.selection.describe_tracks(),
            "scores": next(iter(means.values())) if len(means) == 1 else dict.fromkeys(names),
            "phases": means,
            "events": {
                event: dict(zip(names, _convert_to_json(row), strict=True))
                for event, row in zip(self.scores, table, strict=True)
            },
            "matchings": {
                name: {"rule": " and ".join(rules).removesuffix(" and completeness > 0")}
                | {rate: self.compute_total(name, rate) for rate in RATE_VARIABLES}
                for name, rules in MATCHINGS.items()
            },
            "edges": {variable: np.round(edges, JSON_DIGITS).tolist() for variable, edges in BIN_EDGES.items()},
            "curves": {
                "/".join(key): dict(
                    zip(("value", "low", "high"), map(_convert_to_json, self.compute_curve(*key)), strict=True)
                )
                for key in self.counts
            },
            "fit": {name: self._summarize_fit(name) for name in PARAMETERS},
            "fit_edges": {variable: edges.tolist() for variable, edges in VARIABLE_EDGES.items()},
        }

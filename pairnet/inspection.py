"""Inspecting a model's pair probabilities in one event."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, cast

import numpy as np
import pandas as pd

from pairnet.backend.arrays import FloatArray, IndexArray, IntArray
from pairnet.detector.geometry import Detector
from pairnet.errors import InputError
from pairnet.event_data.event import Event, get_origin
from pairnet.pipelines.iterative import IterativePipeline
from pairnet.pipelines.probes import AllPairsProbe, CompactProbe
from pairnet.tracker import Tracker

if TYPE_CHECKING:
    from pairnet.pipelines.all_pairs import AllPairsPipeline


class PairInspector:
    """Pair probabilities in one event, by hit id. The truth, if there is one, only labels the results.

    `preset` selects the networks. By default they are a model's own, and without one the shipped 27-feature networks.
    """

    def __init__(
        self,
        event: Event,
        model: str | Path | None = None,
        detector: str | Path | Detector | None = None,
        device: str = "auto",
        threads: int | None = None,
        preset: str | None = None,
    ) -> None:
        self.event = event
        preset = preset or ("paper" if model is None else None)
        self.tracker = Tracker(preset, model, detector, threads, device, origin=get_origin(event.hits))
        if self.tracker.preset.dbscan:
            raise InputError("preset=dbscan has no pair network to inspect")
        self._measurements = self.tracker.build_measurements(event)
        self._layers = self._measurements.hits["layer"].copy()
        self.hits = event.hits.iloc[self._measurements.hits["row"]].reset_index(drop=True)
        if event.truth is not None:
            truth = event.truth.set_index("hit_id")[["particle_id", "weight"]]
            self.hits = self.hits.join(truth.reindex(self.hits["hit_id"], fill_value=0).reset_index(drop=True))
        self._hit_ids = self.hits["hit_id"].to_numpy()

    @cached_property
    def _probe(self) -> AllPairsProbe | CompactProbe:
        if isinstance(pipeline := self.tracker.pipeline, IterativePipeline):
            return CompactProbe(pipeline.select_networks(self._measurements), self._measurements)
        return AllPairsProbe(cast("AllPairsPipeline", pipeline), self._measurements)

    def _get_index(self, hit_id: int) -> int:
        if not len(indices := np.flatnonzero(self._hit_ids == hit_id)):
            raise InputError(f"the event has no hit {hit_id}")
        return int(indices[0])

    def _score_partners(self, index: int) -> FloatArray:
        return self._probe.score_pairs(np.full(len(self.hits), index), np.arange(len(self.hits)))

    def _get_scored_hits(self) -> tuple[IntArray, IndexArray]:
        """The particle id of each hit, and the indices of the hits that count in the score."""
        if "particle_id" not in self.hits:
            raise InputError("telling true pairs from false ones needs the event's truth")
        particle = self.hits["particle_id"].to_numpy()
        if not len(scored := np.flatnonzero((self.hits["weight"] > 0) & (particle != 0))):
            raise InputError("the event's truth gives no hit a weight")
        return particle, scored

    def score_pairs(self, hit_id_a: Sequence[int] | IntArray, hit_id_b: Sequence[int] | IntArray) -> FloatArray:
        """The probability of each pair from two equally long sequences of hit ids."""
        hit_ids = np.array([hit_id_a, hit_id_b])
        indices = pd.Index(self._hit_ids).get_indexer(pd.Index(hit_ids.ravel())).reshape(hit_ids.shape)
        if (indices < 0).any():
            raise InputError(f"the event has no hit {hit_ids[indices < 0][0]}")
        return self._probe.score_pairs(indices[0], indices[1])

    def candidates(self, *hit_ids: int, least: float = 0.5) -> pd.DataFrame:
        """The other hits whose mean probability with the given ones is at least `least`, with its `sum` over them."""
        indices = [self._get_index(hit_id) for hit_id in hit_ids]
        total = np.sum([self._score_partners(index) for index in indices], axis=0)
        table = self.hits.assign(sum=total, probability=total / len(indices)).drop(indices)
        return table[table["probability"] >= least].sort_values("sum", ascending=False)

    def track(self, hit_id: int) -> list[int]:
        """The track that grows from a hit: that hit, and then the others from the inside out."""
        seed = self._get_index(hit_id)
        return self._hit_ids[[seed, *(hit for hit in self._probe.grow_track(seed) if hit != seed)]].tolist()

    def pairs(self, hits: int = 50, seed: int = 0) -> pd.DataFrame:
        """For a sample of scored hits, the `probability` of each partner on other layers, and whether it is `true`."""
        particle, scored = self._get_scored_hits()
        sample = np.random.default_rng(seed).permutation(scored)[:hits]
        rows, second = np.nonzero(self._layers[sample, None] != self._layers)
        first = sample[rows]
        columns = {"hit_id": self._hit_ids[first], "partner_hit_id": self._hit_ids[second]}
        columns |= {"probability": self._probe.score_pairs(first, second), "true": particle[first] == particle[second]}
        return pd.DataFrame(columns, copy=False)

    def count_false_partners(self, recall: FloatArray | float = 0.97, hits: int = 300) -> FloatArray:
        """As `false_partners(pairs(hits), recall)`, but with thresholds from every true pair, so far less noisy."""
        particle, scored = self._get_scored_hits()
        table = pd.DataFrame({"particle": particle, "layer": self._layers}).reset_index()
        true = table.iloc[scored].merge(table, on="particle").query("layer_x != layer_y")
        probabilities = self._probe.score_pairs(true["index_x"].to_numpy(), true["index_y"].to_numpy())
        thresholds = np.quantile(probabilities, 1 - np.asarray(recall))
        counts = []
        for hit in np.random.default_rng(0).permutation(scored)[:hits]:
            is_false = (particle != particle[hit]) & (self._layers != self._layers[hit])
            counts.append((self._score_partners(hit)[is_false] >= thresholds[..., None]).sum(axis=-1))
        return np.mean(counts, axis=0)


def false_partners(pairs: pd.DataFrame, recall: FloatArray | float) -> FloatArray:
    """False partners a hit, at the thresholds that keep each fraction `recall` of the true pairs."""
    thresholds = np.quantile(pairs["probability"][pairs["true"]], 1 - np.asarray(recall))
    false = np.sort(pairs["probability"][~pairs["true"]])
    return (len(false) - np.searchsorted(false, thresholds)) / pairs["hit_id"].nunique()

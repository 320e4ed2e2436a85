"""Print the table of docs/simulation.md, and draw its figure.

python scripts/compare_simulation.py KAGGLE_EVENTS CODALAB_EVENT_WITH_CELLS
"""

import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import pairnet
from pairnet.event_data.hit_weights import is_primary

EVENT_COUNT = 12


def count_hits_per_layer(events):
    return pd.concat(event.hits for event in events).groupby(["volume_id", "layer_id"]).size() / len(events)


def concatenate_particles(events):
    return pd.concat(event.particles for event in events)


def summarize_clusters(events):
    tables = [e.hits.join(e.cells.groupby("hit_id").value.agg(["size", "sum"]), on="hit_id") for e in events]
    return pd.concat(tables).groupby("volume_id")[["size", "sum"]].mean()


def main(kaggle, codalab):
    real, real_cells = [files.read() for files in pairnet.find_events(kaggle)], [pairnet.read_event(codalab)]
    simulated = [pairnet.simulate(event_id=i) for i in range(EVENT_COUNT)]
    # Noise does not grow with pile-up and has larger clusters, so the two samples must have equal multiplicity.
    pileup = round(200 * len(real_cells[0].particles) / len(concatenate_particles(simulated)) * EVENT_COUNT)
    simulated_cells = [pairnet.simulate("codalab", event_id=i, pileup=pileup) for i in range(4)]

    for name, events in (("real", real), ("simulated", simulated)):
        table = concatenate_particles(events)
        secondary = 1 - is_primary(table.particle_id.to_numpy()).mean()
        hits = count_hits_per_layer(events).sum()
        print(f"{name}: {hits:.0f} hits, {table.nhits.mean():.2f} a particle, {secondary:.1%} secondaries")
    layers, cells = (
        count_hits_per_layer(simulated) / count_hits_per_layer(real),
        summarize_clusters(simulated_cells) / summarize_clusters(real_cells),
    )
    print(f"simulated over real, with cells at pile-up {pileup}:")
    print(layers.groupby("volume_id").agg(["min", "max"]).join(cells).round(3).to_string())

    figure, ((top_left, top_right), bottom) = plt.subplots(2, 2, figsize=(11, 7), layout="constrained")
    for name, events, with_cells, marker in (
        ("real", real, real_cells, "o"),
        ("simulated", simulated, simulated_cells, "x"),
    ):
        top_left.semilogy(count_hits_per_layer(events).to_numpy(), marker, label=name)
        top_right.plot(np.bincount(concatenate_particles(events).nhits) / len(events), marker)
        for axes, column in zip(bottom, ("size", "sum"), strict=True):
            axes.plot(cells.index.astype(str), summarize_clusters(with_cells)[column], marker)
    top_left.set(xlabel="layer, in order of volume and layer id", ylabel="hits an event")
    top_right.set(xlabel="hits of a particle", ylabel="particles an event")
    bottom[0].set(xlabel="volume", ylabel="mean cells in a cluster")
    bottom[1].set(xlabel="volume", ylabel="mean sum of their values")
    top_left.legend()
    figure.savefig(Path(__file__).parent.parent / "docs/images/simulation.png", dpi=80)


if __name__ == "__main__":
    main(*sys.argv[1:])

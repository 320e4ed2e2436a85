"""Print where each preset loses its score, in percent of the weight: the table of docs/performance.md.

python scripts/explain_lost_score.py EVENTS [MODEL]
"""

import sys
from dataclasses import replace

import numpy as np
import pandas as pd

import pairnet
from pairnet.evaluation.majority import match_track_records
from pairnet.evaluation.score import find_matched_hits
from pairnet.event_data.hit_weights import compute_hit_weights
from pairnet.event_data.tracks import get_track_indices
from pairnet.event_data.truth import label_event
from pairnet.pipelines.step_results import PassResult
from pairnet.pipelines.timer import StageTimer
from pairnet.seeding.triplets import SEED_HITS

NOT_FOUND_CAUSES = ["no doublet", "no seed", "wrong candidate", "low quality, or ambiguity"]


def count_passed_steps(event, results):
    """For each particle, how many of the steps doublet, seed and candidate it passed in some pass."""
    passed = np.zeros(len(event.hit_counts) + 1, int)  # the last is noise
    for result in results:
        particle = event.particle[result.grid.hits["index"]]
        for step, (records, names) in enumerate(
            [(result.doublets.records, ("inner", "outer")), (result.seeds, SEED_HITS)], 1
        ):
            particles = np.array([particle[records[name]] for name in names])
            np.maximum.at(passed, particles[0, (particles == particles[0]).all(axis=0)], step)
        majority, shared_count = match_track_records(result.candidates, event.particle)
        passed[majority[2 * shared_count > np.maximum(result.candidates["hit_count"], event.hit_counts[majority])]] = 3
    return passed


def compute_losses(tracker, event):
    labelled, results = label_event(event, tracker.detector), []
    hits, particle = labelled.measurements.hits, labelled.particle
    pipeline = replace(tracker.pipeline, observer=results.append, keep_all_candidates=True)
    track = get_track_indices(pipeline.find_tracks(labelled.measurements, StageTimer()), len(hits))
    is_matched = find_matched_hits(particle, np.where(track < 0, -1 - np.arange(len(hits)), track))
    passed_steps = count_passed_steps(labelled, [result for result in results if isinstance(result, PassResult)])

    # A lost hit of a found particle lies before, among or after the matched hits.
    distance = np.hypot(hits["r"], hits["z"] - labelled.vertex[particle, 2])
    matched_distances = pd.Series(np.where(is_matched, distance, np.nan)).groupby(particle)
    first, last = matched_distances.transform("min"), matched_distances.transform("max")
    table = pd.DataFrame({"weight": 100 * compute_hit_weights(hits["z"], particle, event.particles)})
    table["cause"] = np.select(
        [first.isna(), distance < first, distance > last],
        [np.array(NOT_FOUND_CAUSES)[passed_steps[particle]], "first hits missed", "last hits missed"],
        "middle hits missed",
    )
    table["origin"] = np.where(labelled.is_prompt[particle], "prompt", "displaced")
    return table[~is_matched].groupby(["cause", "origin"])["weight"].sum()


def main(source, model=None):
    events, means = [files.read() for files in pairnet.find_events(source)], {}
    for preset in ("accurate", "fast"):
        tracker = pairnet.Tracker(preset, model)
        losses = pd.concat([compute_losses(tracker, event) for event in events], axis=1)
        means[preset] = losses.fillna(0).mean(axis=1).unstack()
    table = pd.concat(means, axis=1).fillna(0)
    table.loc["total"] = table.sum()
    print(table.round(2).to_string())


if __name__ == "__main__":
    main(*sys.argv[1:])

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import pairnet
from pairnet.config import ALL_PAIRS_MODEL, DEFAULT_MODEL
from pairnet.event_data.grid import build_grid
from pairnet.event_data.truth import label_event, remove_cells
from pairnet.models.compact_mlp import score_table
from pairnet.models.model_file import load_model
from pairnet.training.compact.examples import ExampleCollector
from pairnet.training.compact.mining import concatenate_examples, count_false_per_true, mine_examples
from pairnet.training.events import read_training_event


def test_hard_negative_mining_lowers_false_pairs_at_equal_recall(simulate, detector, pipeline, train_network):
    widest = next(settings for settings in pipeline.passes if settings.min_pt <= 0.1)
    training, validation = (remove_cells(label_event(simulate("codalab", seed=seed), detector)) for seed in (1, 2))

    def collect_examples(event, budget, guide=None):
        guided = replace(pipeline, networks=pipeline.networks | {"prompt_pair": guide}) if guide else pipeline
        collector = ExampleCollector(
            guided, ["pair"], ["prompt_pair"] if guide else [], budget, np.random.default_rng(0)
        )
        collector.collect_doublets(event, build_grid(event.measurements, event.beam_spot), widest)
        return concatenate_examples(collector.examples["prompt_pair"])

    def count_false_pairs(network):
        return count_false_per_true(held_out.targets, score_table(network, held_out.inputs), held_out.weights, 0.3)

    held_out = collect_examples(validation, 10**7)
    unmined = train_network(collect_examples(training, 4000), [32, 32], 800, 1024)
    mined = train_network(collect_examples(training, 4000, unmined), [32, 32], 800, 1024)
    assert count_false_pairs(mined) < 0.95 * count_false_pairs(unmined)


def test_mining_favours_mistakes_and_its_weights_undo_that():
    rng = np.random.default_rng(0)
    logits = rng.normal(-5, 2, 200_000)
    targets = rng.random(len(logits)) < 1 / (1 + np.exp(-logits))
    rows, weights = mine_examples(targets, logits, 20_000, rng)
    assert logits[rows][~targets[rows]].mean() > logits[~targets].mean() + 0.8
    assert np.average(targets[rows], weights=weights) == pytest.approx(targets.mean(), rel=0.05)


def test_a_run_logs_keeps_its_best_weights_repeats_and_resumes(run_command, prefix, tmp_path):
    arguments = ["train", "model=compact", f"data.path={prefix}", "init=default", "trainer.max_steps=100"]
    arguments += ["model.batch_size=256", "model.rounds=[{stages:[pair],effort:1},{stages:[match],effort:0.1}]"]
    assert "val_false_per_true" in run_command(*arguments, "out=my model").stderr
    assert "val_loss" in pd.read_csv(tmp_path / "my model/logs/prompt_pair/version_1/metrics.csv")
    curves = EventAccumulator(str(tmp_path / "my model/logs/prompt_pair/version_1")).Reload()
    best_loss = load_model(tmp_path / "my model").training["metrics"]["prompt_pair"]["val_loss"]
    assert best_loss == pytest.approx(min(point.value for point in curves.Scalars("val_loss")))
    assert "already holds a model" in run_command(*arguments, "out=my model", succeeds=False).stderr
    run_command(*arguments, "out=again")
    assert len({(tmp_path / name / "weights.safetensors").read_bytes() for name in ("my model", "again")}) == 1
    stopped = load_model(tmp_path / "again")
    stopped.training["finished"] = False
    stopped.save(tmp_path / "again")
    log = run_command(*arguments, "out=again").stderr
    assert "round 2/2" in log
    assert "round 1/2" not in log


def test_fine_tuning_the_compact_networks_keeps_what_the_shipped_ones_know(run_command, small_event, prefix, tmp_path):
    arguments = ["train", "model=compact", f"data.path={prefix}", "trainer.max_steps=3", "out=tuned"]
    assert "no compact networks" in run_command(*arguments, f"init={ALL_PAIRS_MODEL}", succeeds=False).stderr
    run_command(*arguments, "init=default")
    tuned, default = (load_model(path).networks["claim"].layers[1][0] for path in (tmp_path / "tuned", DEFAULT_MODEL))
    assert 0 < np.abs(tuned - default).max() < 0.01
    assert (
        pairnet.score_event(
            small_event.truth, pairnet.Tracker(model=tmp_path / "tuned")(small_event.hits, small_event.cells)
        )
        > 0.95
    )


def test_blacklisted_hits_and_particles_are_left_out(small_event, prefix):
    particle = small_event.truth.particle_id.max()
    pd.DataFrame({"hit_id": [1]}).to_csv(f"{prefix}-blacklist_hits.csv", index=False)
    pd.DataFrame({"particle_id": [particle]}).to_csv(f"{prefix}-blacklist_particles.csv", index=False)
    event = read_training_event(pairnet.find_events(prefix)[0])
    assert set(small_event.hits.hit_id) - set(event.hits.hit_id) == {
        1,
        *small_event.truth.hit_id[small_event.truth.particle_id == particle],
    }
    assert set(event.cells.hit_id) == set(event.truth.hit_id) == set(event.hits.hit_id)

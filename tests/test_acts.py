import json

import numpy as np
import pandas as pd
import pytest

import pairnet
from pairnet.evaluation.matching import Selection, match_event

FIELD = ["field=uniform", "field.bz=2"]
BARCODE = [f"particle_id_{name}" for name in ("pv", "sv", "part", "gen", "subpart")]


def edit_table(directory, part, edit):
    (path,) = directory.glob(f"*{part}.csv")
    edit(pd.read_csv(path)).to_csv(path, index=False)


def test_the_tables_agree_with_each_other(acts_directory):
    event, measurements = (
        pairnet.read_event(acts_directory),
        pd.read_csv(acts_directory / "event000000001-measurements.csv"),
    )
    assert (event.id, event.hits.hit_id.tolist()) == (1, measurements.measurement_id.tolist())
    np.testing.assert_allclose(event.hits.sigma_u**2, measurements.var_local0)
    table = event.hits.merge(event.truth).merge(event.particles, on="particle_id")
    assert len(table) == len(event.hits) == event.cells.hit_id.nunique()
    assert np.abs(table[["x", "y", "z"]].to_numpy() - table[["tx", "ty", "tz"]].to_numpy()).max() < 12


def test_packed_particle_ids_of_older_releases_give_the_same_truth(acts_directory):
    expected = pairnet.read_event(acts_directory)
    for part in ("-hits", "-particles_simulated"):
        edit_table(
            acts_directory,
            part,
            lambda f: f.drop(columns=BARCODE).assign(particle_id=f[BARCODE] @ (1 << np.array([52, 40, 24, 16, 0]))),
        )
    actual = pairnet.read_event(acts_directory)
    assert actual.truth.particle_id.equals(expected.truth.particle_id)
    assert actual.particles.primary.equals(expected.particles.primary)


@pytest.mark.parametrize("has_cells", [True, False])
def test_frames_bring_their_detector(acts_directory, has_cells):
    event, tracker = pairnet.read_event(acts_directory), pairnet.Tracker(field=2)
    submission = tracker(event.hits, event.cells if has_cells else None)
    matched = match_event(
        event, submission, pairnet.load_detector(acts_directory / "detectors.csv", 2), Selection(0.15, 3, 9)
    )
    assert matched.particles.found_double_majority.mean() > 0.98
    assert (matched.tracks.pt / matched.tracks.true_pt).median() == pytest.approx(1, abs=0.01)


def test_the_commands_overlay_pairnet_and_the_ckf(run_command, acts_directory, tmp_path):
    assert "the shipped model" in run_command("reconstruct", "event=acts", *FIELD, "out=run").stdout
    run_command(
        "evaluate", "submission=[run,acts:stock]", "event=acts", "selection=acts", "selection.min_pt=0.15", "out=report"
    )
    trackers = json.loads((tmp_path / "report/metrics.json").read_text())["trackers"]
    own, ckf = (trackers[name]["matchings"]["double_majority"]["efficiency"]["value"] for name in ("run", "acts:stock"))
    assert own > 0.98 > ckf > 0.3
    assert set(pd.read_parquet(tmp_path / "report/matches.parquet").tracker) == {"run", "acts:stock"}


def test_a_field_is_never_guessed(acts_directory):
    with pytest.raises(pairnet.InputError, match="give field="):
        pairnet.reconstruct(pairnet.read_event(acts_directory).hits)


@pytest.mark.parametrize(
    ("part", "edit", "message"),
    [
        ("measurements", lambda f: f.assign(global_x=f.global_x.where(f.index != 3)), "global_x in data row 4"),
        ("measurements", lambda f: f.drop(columns="var_local0"), "missing column var_local0"),
        ("detectors", lambda f: f.assign(cx=1.3 * f.cx, cy=1.3 * f.cy), "no shipped model knows .* pairnet train"),
        ("detectors", lambda f: f.assign(cz=-f.cz).query("volume_id == 8"), "unknown module"),
        ("detectors", lambda f: f.assign(bounds_type=11), "bounds_type 11"),
        ("cells", lambda f: f.assign(channel0=3 * f.channel0), "another pitch"),
    ],
)
def test_bad_input_names_its_cause(acts_directory, part, edit, message):
    edit_table(acts_directory, part, edit)
    with pytest.raises(pairnet.InputError, match=message):
        pairnet.Tracker("fast", field=2).run(pairnet.read_event(acts_directory))


def test_missing_geometry_is_named(acts_directory):
    (acts_directory / "detectors.csv").unlink()
    with pytest.raises(pairnet.InputError, match=r"detectors\.csv is not beside"):
        pairnet.Tracker("fast", field=2).run(pairnet.read_event(acts_directory))


def test_an_event_without_measurements_fails_alone(run_command, acts_directory, tmp_path):
    for part in ("hits", "particles_simulated"):
        (acts_directory / f"event000000000-{part}.csv").symlink_to(acts_directory / f"event000000001-{part}.csv")
    errors = run_command("reconstruct", "event=acts", "preset=fast", *FIELD, "out=run", succeeds=False).stderr
    assert "event000000000: no -measurements.csv file" in errors
    assert set(pd.read_csv(tmp_path / "run/submission.csv").event_id) == {1}

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import pairnet
from pairnet.config import DEFAULT_MODEL
from pairnet.event_data.truth import remove_cells
from pairnet.models.model_file import Model, load_model

# The shipped files of release 0.1.0.
FORMAT_1_MODELS = sorted((Path(__file__).parent / "data/format_1").iterdir())


@pytest.mark.parametrize("path", FORMAT_1_MODELS, ids=lambda path: path.name)
def test_format_1_migrates_with_all_its_content(path, tmp_path):
    stored = json.loads((path / "model.json").read_text())
    assert stored["format"] == 1
    load_model(path).save(tmp_path)
    model = load_model(tmp_path)
    assert json.loads((tmp_path / "model.json").read_text())["format"] == 3
    assert (model.connections, model.training) == (stored["links"], stored["training"])
    before, after = (safetensors.numpy.load_file(directory / "weights.safetensors") for directory in (path, tmp_path))
    assert before.keys() == after.keys()
    assert all(np.array_equal(before[key], after[key]) for key in before)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda description: description["links"]["prompt"][3].pop("z0"), "prompt links lacks z0"),
        (lambda description: description["links"]["displaced"][0].pop("slope"), "displaced links lacks slope"),
        (lambda description: description["networks"]["claim"].pop("thresholds"), "thresholds"),
        (lambda description: description["networks"]["claim"]["inputs"].reverse(), "inputs of its claim network"),
        (lambda description: description.pop("links"), "links"),
        (lambda description: description.update(format=99), "format 99 is newer"),
    ],
)
def test_a_missing_or_wrong_key_is_an_error(edit, message, tmp_path):
    model = load_model(DEFAULT_MODEL)
    model.save(tmp_path)
    edit(description := json.loads(json.dumps(model.build_description())))
    (tmp_path / "model.json").write_text(json.dumps(description))
    with pytest.raises(pairnet.InputError, match=message):
        load_model(tmp_path)


def test_damaged_weights_and_checkpoints_are_errors(tmp_path):
    model = load_model(DEFAULT_MODEL)
    model.networks["cluster"].layers[0][1][0] = np.nan
    model.save(tmp_path)
    with pytest.raises(pairnet.InputError, match="not finite"):
        load_model(tmp_path)
    (tmp_path / "weights.safetensors").write_bytes(b"nonsense")
    with pytest.raises(pairnet.InputError, match="damaged model"):
        load_model(tmp_path)
    checkpoint = Path(shutil.copy(Path(__file__).parent / "data/unfinished/checkpoints/last.ckpt", tmp_path))
    checkpoint.write_bytes(checkpoint.read_bytes()[:5000])
    with pytest.raises(pairnet.InputError, match="damaged model"):
        load_model(checkpoint)


def test_a_role_that_a_model_lacks_comes_from_the_default(small_event, tmp_path, caplog):
    Model({"claim": load_model(DEFAULT_MODEL).networks["claim"]}).save(tmp_path)
    frames = small_event.hits, small_event.cells
    assert pairnet.Tracker(model=tmp_path)(*frames).equals(pairnet.reconstruct(*frames))
    assert "lacks prompt_pair" in caplog.text


def test_the_compact_model_of_format_1_finds_tracks_with_its_own_material(small_event):
    tracker = pairnet.Tracker(model=FORMAT_1_MODELS[0])
    assert tracker.detector.material.pixel_barrel.kick == 1.2e-3
    assert pairnet.score_event(small_event.truth, tracker(small_event.hits, small_event.cells)) > 0.97


def test_only_the_shipped_model_has_other_networks_for_events_without_cells(labelled, pipeline):
    measurements, own = remove_cells(labelled).measurements, pairnet.Tracker(model=DEFAULT_MODEL).pipeline
    assert pipeline.select_networks(labelled.measurements).networks is pipeline.networks
    assert pipeline.select_networks(measurements).networks is pipeline.networks_without_cells
    assert own.select_networks(measurements) is own

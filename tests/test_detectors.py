import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from compression import zstd

import pairnet
from pairnet.config import DEFAULT_MODEL, load_settings
from pairnet.detector.field import compute_field
from pairnet.detector.module_table import ID_COLUMNS, PLACEMENT_COLUMNS, SHAPE_COLUMNS, build_module_table
from pairnet.detector.settings import FieldSettings
from pairnet.detector.surfaces import transform_to_global
from pairnet.pipelines.detector_selection import load_layout
from pairnet.pipelines.regions import apply_regions, derive_regions
from pairnet.pipelines.settings import PassSettings
from pairnet.simulation.settings import SimulationSettings
from pairnet.simulation.simulate import simulate_event


def test_the_built_in_open_data_detector_is_that_of_acts(odd_directory):
    ids = pd.read_csv(zstd.open(odd_directory / "geoid_map.csv.zst"))
    ids = {
        (row.gen3_packed >> 56, row.gen3_packed >> 8 & 0xFFFFF): (row.gen1_volume, row.gen1_layer, row.gen1_sensitive)
        for row in ids.itertuples()
    }
    rows = []
    for surface in json.loads(zstd.decompress((odd_directory / "odd.json.zst").read_bytes()))["surfaces"]:
        if surface["sensitive"]:
            a, b, c, d = surface["bounds"]["values"][:4]
            axes = np.reshape(surface["transform"]["rotation"] or np.eye(3), (3, 3)).T.ravel()
            shape = (c, c, d) if surface["bounds"]["kind"] == "Rectangle" else (a, b, c)
            module = ids[surface["geo_id"]["volume"], surface["geo_id"]["sensitive"]]
            rows.append([*module, *surface["transform"]["translation"], *axes, *shape])
    actual = build_module_table("odd")[ID_COLUMNS + PLACEMENT_COLUMNS + SHAPE_COLUMNS]
    np.testing.assert_allclose(actual, sorted(rows), atol=2e-4)


def write_field_map(path, field, min_z=-3200):
    lines = ["% r z Br Bz", ""]
    for r in range(0, 1250, 50):
        lines += [
            f"{r} {z} {compute_field(field, r, 0, z)[0]} {compute_field(field, r, 0, z)[2]}"
            for z in range(min_z, 3250, 50)
        ]
    path.write_text("\n".join(lines))
    return path


@pytest.mark.parametrize("min_z", [-3200, 0])
def test_a_field_map_gives_the_field_that_it_samples(min_z, tmp_path):
    expected = pairnet.load_detector(field=FieldSettings(coefficients=[[2, -0.1], [0.05]])).geometry.field[0]
    actual = pairnet.load_detector(field=write_field_map(tmp_path / "map.txt", expected, min_z)).geometry.field[0]
    for point in np.random.default_rng(0).uniform(-1, 1, (30, 3)) * [700, 700, 2900]:
        assert compute_field(actual, *point) == pytest.approx(compute_field(expected, *point), abs=5e-4)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("0 0 0 2\n0 3 0 2\n1 0 0 2\n1 3 0 2", "is it in mm"),
        ("0 0 0 0 0 2", "four numbers"),
        ("0 0 0 2\n1 3 0 2", "every node"),
    ],
)
def test_a_bad_field_map_names_its_cause(text, message, tmp_path):
    (tmp_path / "map.txt").write_text(text)
    with pytest.raises(pairnet.InputError, match=message):
        pairnet.load_detector(field=tmp_path / "map.txt")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": DEFAULT_MODEL}, "was not trained for the detector odd: volume 17 layer 2 is a barrel at r = 33"),
        ({"preset": "paper"}, "shipped model paper was not trained"),
        ({"volumes": [7]}, "has the volumes"),
        ({"field": None}, "give field="),
    ],
)
def test_settings_that_do_not_fit_the_detector_are_refused(simulate_odd, options, message):
    with pytest.raises(pairnet.InputError, match=message):
        pairnet.Tracker(**{"detector": "odd", "field": 3} | options).run(simulate_odd(pileup=1))


def test_layers_may_mix_pitches(tmp_path):
    table = build_module_table("trackml")
    table.loc[table.module_id % 2 == 0, ["pitch_u", "pitch_v"]] /= 2
    table.to_csv(tmp_path / "detectors.csv")
    detector = pairnet.load_detector(tmp_path / "detectors.csv")
    settings = load_settings(SimulationSettings, "simulation", "kaggle")
    event = simulate_event(detector, replace(settings, pileup=10, noise_per_module=0.05))
    result = pairnet.Tracker(detector=detector).run(event)
    assert pairnet.score_event(event.truth, result.submission) > 0.96
    hits = result.measurements.hits
    assert np.unique(hits["sigma_u"][hits["layer"] == 5]) == pytest.approx(
        detector.geometry.layers["sigma_u"][5] * np.array([0.5, 1])
    )


def test_min_pt_keeps_the_stiff_tracks_and_no_others(small_event):
    tracks = [(tracker := pairnet.Tracker("fast", min_pt=min_pt)).fit(tracker.run(small_event)) for min_pt in (None, 1)]
    assert tracks[1].pt.min() > 0.9
    assert len(tracks[1].query("pt > 1")) >= 0.97 * len(tracks[0].query("pt > 1")) > 30


def test_volumes_limit_the_hits_that_tracks_take(small_event):
    submission, is_pixel = (
        pairnet.Tracker(volumes=[7, 8, 9])(small_event.hits, small_event.cells),
        small_event.hits.volume_id < 10,
    )
    assert submission.hit_id.equals(small_event.hits.hit_id)
    assert not submission.track_id.duplicated(keep=False)[~is_pixel].any()
    assert pairnet.score_event(small_event.truth[is_pixel], submission) > 0.93


def test_regions_move_a_presets_layers_but_not_a_users():
    settings = PassSettings("prompt", 0, 0, 0, barrels=(50.0, 150.0), discs=(750.0, 3000.0))
    layout = load_layout("odd")
    regions = derive_regions([settings], load_layout("trackml"), layout)
    low, high = apply_regions(settings, regions).barrels
    assert [round(r) for r in layout.layers["position"][layout.layers["is_barrel"]] if low < r < high] == [69, 115]
    assert apply_regions(replace(settings, barrels=(50.0, 151.0)), regions).barrels == (50, 151)


@pytest.mark.parametrize("name", ["trackml", "odd"])
def test_every_point_of_a_module_lies_inside_its_layers_shell(name):
    geometry = pairnet.load_detector(name, field=2.0).geometry
    modules, layers = geometry.modules, geometry.layers[geometry.modules["layer"]]
    u = np.linspace(-1, 1, 21)[:, None] * modules["half_u"]
    x, y, z = transform_to_global(modules, u, 0 * u)
    normal = np.where(layers["is_barrel"], np.hypot(x, y), z)
    assert (np.abs(normal - layers["position"]) < layers["half_thickness"] + 0.001).all()

import math
from dataclasses import replace

import numpy as np
import pytest
from constructed import ConstructedTrack, build_helix_measurements, build_row_tracks

from pairnet.backend.compilation import compiled_function
from pairnet.backend.record_lanes import select_lanes
from pairnet.evaluation.majority import match_track_records
from pairnet.event_data.beam_spot import WIDE_BEAM_SPOT
from pairnet.event_data.grid import build_grid
from pairnet.event_data.grid_search import create_window_hits
from pairnet.event_data.truth import label_event, remove_cells
from pairnet.fitting.vertices import LAST_MODULE, NEXT_LAYER, PASSIVE_MATERIAL, find_vertices
from pairnet.models.compact_mlp import score_table
from pairnet.models.roles import SECONDARY_ROLES, SECONDARY_SEED_ROLE
from pairnet.models.secondary_features import build_secondary_table
from pairnet.pipelines.settings import SECONDARY, PassSettings
from pairnet.pipelines.timer import StageTimer
from pairnet.seeding.nearby_hits import MIN_DISTANCE, create_layer_windows, list_nearby_hits
from pairnet.seeding.triplets import SEED_HITS

UNLIMITED = PassSettings(SECONDARY, quality=0, seed_logit=-math.inf, min_pt=0.14)


def get_positions(records):
    return np.column_stack([records[axis] for axis in "xyz"])


@pytest.fixture(scope="module")
def grid_and_vertices(labelled, pipeline):
    tracks = pipeline.find_tracks(labelled.measurements, StageTimer())
    return build_grid(labelled.measurements, labelled.beam_spot), find_vertices(labelled.measurements, tracks)


def test_vertices_lie_on_the_material_from_a_tracks_last_hit_to_the_next_layer():
    track = ConstructedTrack(pt=0.6)
    measurements = build_helix_measurements([track])
    vertices = find_vertices(measurements, build_row_tracks(measurements, [range(4), range(10), [0, 1]]))
    layers, points = measurements.geometry.layers, track.compute_points(np.linspace(150, 300, 10_000))
    assert vertices["surface"].tolist() == [LAST_MODULE, PASSIVE_MATERIAL, NEXT_LAYER]
    expected_radii = [measurements.hits["r"][3], 200, layers["position"][4] - layers["half_thickness"][4]]
    assert np.hypot(vertices["x"], vertices["y"]) == pytest.approx(expected_radii, abs=0.05)
    assert np.linalg.norm(get_positions(vertices)[:, None] - points, axis=2).min(axis=1).max() < 0.02


@compiled_function
def list_hits_around(grid, vertices, windows, found):
    return list_nearby_hits(grid, select_lanes(vertices, 0), windows, found)


def test_the_nearby_hits_are_those_that_testing_every_hit_finds(grid_and_vertices):
    grid, vertices = grid_and_vertices
    windows, found = create_layer_windows(grid, 20), create_window_hits(8192)
    assert len(vertices) > 30
    for i, position in enumerate(get_positions(vertices)):
        actual = set(found.hits[: list_hits_around(grid, vertices[i : i + 1], windows, found)])
        offsets, layers = get_positions(grid.hits) - position, grid.hits["layer"].astype(int)
        is_usable = (np.hypot(*offsets[:, :2].T) > MIN_DISTANCE) & (vertices["visited_layers"][i] >> layers & 1 == 0)
        margins = windows["radius"][layers] - np.linalg.norm(offsets, axis=1)
        inside = np.flatnonzero(is_usable & (margins > 2 * grid.geometry.layers["half_thickness"][layers]))
        assert set(inside) <= actual <= set(np.flatnonzero(is_usable & (margins > -0.01)))


@pytest.mark.parametrize("pt", [0.25, -0.3])
@pytest.mark.parametrize("cot_theta", [0.2, -0.9])
@pytest.mark.parametrize("missing_rows", [(), (4,), (5,), (6,)])
def test_a_helix_is_seeded_only_from_a_vertex_on_it(pipeline, pt, cot_theta, missing_rows):
    measurements = build_helix_measurements([ConstructedTrack(pt, 0.3, cot_theta)], 8, missing_rows=missing_rows)
    vertices = find_vertices(measurements, build_row_tracks(measurements, [range(4)]))[[1, 1]]
    vertices["z"][1] += 40
    grid = build_grid(measurements, WIDE_BEAM_SPOT, measurements.hits["row"] > 3)
    seeds = pipeline.find_secondary_seeds(grid, vertices, UNLIMITED)
    rows = np.column_stack([grid.hits["row"][seeds[name]] for name in SEED_HITS])
    assert sorted(grid.hits["row"])[:3] in rows.tolist()
    assert set(seeds["vertex"]) == {0}


def test_the_search_gives_the_logits_that_training_sees(grid_and_vertices, pipeline):
    seeds = pipeline.find_secondary_seeds(*grid_and_vertices, UNLIMITED)
    logits = score_table(pipeline.networks[SECONDARY_SEED_ROLE], build_secondary_table(*grid_and_vertices, seeds))
    assert len(seeds) > 100
    assert seeds["logit"] == pytest.approx(logits, abs=1e-3)


def test_the_pass_finds_particles_that_a_model_without_its_networks_misses(simulate, detector, pipeline):
    event = remove_cells(label_event(simulate(), detector))
    complete = pipeline.select_networks(event.measurements)
    networks = {role: network for role, network in complete.networks.items() if role not in SECONDARY_ROLES}

    def count_displaced_matches(pipeline):
        tracks = pipeline.find_tracks(event.measurements, StageTimer())
        particle, shared_count = match_track_records(tracks, event.particle)
        is_matched = 2 * shared_count > np.maximum(tracks["hit_count"], event.hit_counts[particle])
        return np.sum(is_matched & ~event.is_prompt[particle])

    assert count_displaced_matches(complete) > count_displaced_matches(replace(complete, networks=networks)) + 10

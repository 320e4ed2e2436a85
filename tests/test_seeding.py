import math

import numpy as np
import pytest
from constructed import ConstructedTrack, build_helix_measurements

from pairnet.backend.compilation import compiled_function
from pairnet.backend.lanes import LANE_COUNT, to_index, to_lanes
from pairnet.backend.record_lanes import select_lanes
from pairnet.event_data import grid as binning
from pairnet.event_data.beam_spot import WIDE_BEAM_SPOT
from pairnet.event_data.grid import build_grid
from pairnet.event_data.grid_search import WINDOW, append_window_hits, create_window_hits, store_window
from pairnet.event_data.neighbors import add_module_proximity, mark_overlap_hits
from pairnet.event_data.truth import label_event
from pairnet.models.compact_mlp import score_table
from pairnet.models.doublet_features import build_doublet_table
from pairnet.pipelines.settings import PassSettings
from pairnet.propagation.navigation import SearchRegion
from pairnet.seeding.doublets import DoubletSearch, find_doublets
from pairnet.seeding.selection import SelectionCuts
from pairnet.seeding.triplets import SEED_HITS
from pairnet.seeding.windows import BEAM_SIGMAS, WindowCuts, shrink_displaced_windows

UNLIMITED = SelectionCuts(-math.inf, 2000)


@pytest.fixture(scope="module")
def grid(labelled):
    return build_grid(labelled.measurements, labelled.beam_spot)


def search_doublets(grid, pipeline, cuts, selection=UNLIMITED, inner_hits=None):
    kind = "prompt" if cuts.is_prompt else "displaced"
    search = DoubletSearch(pipeline.connections[kind], pipeline.networks[f"{kind}_pair"], cuts, selection)
    return find_doublets(grid, search, 2, inner_hits)


def compute_window_fractions(grid, connection, a, b, is_prompt):
    """How far towards a connection's limits each pair lies, by plain trigonometry: above 1 is outside."""
    delta_phi = np.abs((b["phi"] - a["phi"] + np.pi) % (2 * np.pi) - np.pi)
    if not is_prompt:
        inner, outer = (np.where(hit["layer"] < grid.geometry.barrel_count, hit["z"], hit["r"]) for hit in (a, b))
        residual = outer - connection["offset"] - connection["slope"] * inner
        fraction = np.hypot(residual / connection["half_along"], delta_phi / connection["half_phi"])
        is_in_range = (connection["low"] <= inner) & (inner <= connection["high"])
        return np.where(is_in_range, fraction, np.inf)
    curvature = 2 * np.sin(delta_phi) / np.hypot(b["x"] - a["x"], b["y"] - a["y"]) + 1e-9
    first, second = (np.arcsin((curvature * hit["r"] / 2).clip(max=1)) for hit in (a, b))
    z0 = a["z"] - (b["z"] - a["z"]) * first / (second - first + 1e-12)
    half_length = BEAM_SIGMAS * grid.beam_spot.sigma_z + connection["z0"]
    fraction = np.maximum(curvature / connection["curvature"], np.abs(z0 - grid.beam_spot.z) / half_length)
    return np.where((b["r"] > a["r"]) & np.isclose(delta_phi, second - first, atol=0.01), fraction, np.inf)


@pytest.mark.parametrize("kind", ["prompt", "displaced"])
def test_the_search_finds_what_testing_every_pair_finds(grid, pipeline, kind):
    hits, is_prompt = grid.hits.copy(), kind == "prompt"
    hits["cell_count"] = 0
    doublets = search_doublets(grid._replace(hits=hits), pipeline, WindowCuts(is_prompt, 1.0)).records
    actual, inside, near = set(doublets[["inner", "outer"]].tolist()), set(), set()
    for connection in pipeline.connections[kind]:
        layer_hits = (np.flatnonzero(hits["layer"] == connection[end]) for end in ("inner", "outer"))
        inner, outer = map(np.ravel, np.meshgrid(*layer_hits))
        fraction = compute_window_fractions(grid, connection, hits[inner], hits[outer], is_prompt)
        inside |= set(zip(inner[fraction < 0.98], outer[fraction < 0.98], strict=True))
        near |= set(zip(inner[fraction < 1.1], outer[fraction < 1.1], strict=True))
    assert len(inside) > 5000
    # The prompt search approximates the arcs of tracks that nearly loop.
    assert len(inside - actual) <= is_prompt * 0.025 * len(inside)
    assert len(actual - near) <= is_prompt * 0.01 * len(actual)


def test_shrunk_windows_hold_at_most_their_limit_of_evenly_spread_hits(grid, pipeline):
    connections, max_hits = pipeline.connections["displaced"], 1.0
    shrunk = shrink_displaced_windows(grid, connections, max_hits)
    outer = grid.geometry.layers[connections["outer"]]
    hit_counts = np.bincount(grid.hits["layer"], minlength=len(grid.geometry.layers))[connections["outer"]]
    density = hit_counts / (2 * np.pi * (outer["high"] - outer["low"]))
    before, after = (density * np.pi * item["half_along"] * item["half_phi"] for item in (connections, shrunk))
    assert before.min() < max_hits < before.max()
    np.testing.assert_allclose(after, np.minimum(before, max_hits), rtol=1e-6)  # the windows are float32
    assert shrink_displaced_windows(grid, connections, math.inf).tolist() == connections.tolist()


def test_the_search_keeps_the_best_doublets_with_the_logits_that_training_sees(grid, pipeline):
    cuts = WindowCuts(True, 1.0)
    every, best = (search_doublets(grid, pipeline, cuts, SelectionCuts(-math.inf, count)) for count in (2000, 2))
    table = build_doublet_table(grid, every.records, True)
    np.testing.assert_allclose(every.records["logit"], score_table(pipeline.networks["prompt_pair"], table), atol=2e-3)
    for i in range(0, len(grid.hits), 20):
        all_logits, kept = (sorted(records["logit"][starts[i] : starts[i + 1]]) for records, starts in (every, best))
        assert kept == all_logits[-2:]


def test_a_clusters_value_sum_drops_false_candidates_and_few_true_ones(simulate, detector, pipeline):
    event = label_event(simulate("codalab", pileup=60), detector)
    grid = build_grid(event.measurements, event.beam_spot)

    def count_false_and_true(use_value_sum):
        cuts, inner_hits = WindowCuts(True, 3e-3, use_value_sum=use_value_sum), np.flatnonzero(grid.hits["layer"] < 3)
        doublets = search_doublets(grid, pipeline, cuts, inner_hits=inner_hits).records
        first, second = event.particle[doublets["inner"]], event.particle[doublets["outer"]]
        return np.bincount((first == second) & (first >= 0))

    false, true = count_false_and_true(True) / count_false_and_true(False)
    assert false < 0.75
    assert true > 0.95


def test_building_a_grid_leaves_the_measurements_unchanged(labelled):
    original = labelled.measurements.hits.tobytes()
    mark_overlap_hits(build_grid(labelled.measurements, labelled.beam_spot), np.arange(10))
    assert add_module_proximity(labelled.measurements).hits["module_proximity"].min() >= 1
    assert labelled.measurements.hits.tobytes() == original


def find_seed_rows(measurements, pipeline, kind):
    """The table rows of the hits of each seed."""
    settings = PassSettings(kind, quality=0.0, pair_logit=-math.inf, seed_logit=-math.inf)
    grid = build_grid(measurements, WIDE_BEAM_SPOT)
    seeds = pipeline.find_seeds(grid, pipeline.find_doublets(grid, settings), settings)
    return {tuple(grid.hits["row"][list(hits)].tolist()) for hits in seeds[list(SEED_HITS)].tolist()}


def test_triplets_are_the_consecutive_hits_of_each_helix(pipeline):
    measurements = build_helix_measurements([ConstructedTrack(pt=1.0, phi=0.3), ConstructedTrack(pt=-0.7, phi=2.0)], 4)
    seeds = find_seed_rows(measurements, pipeline, "prompt")
    assert {(0, 1, 2), (1, 2, 3), (4, 5, 6), (5, 6, 7)} <= seeds
    assert all(max(rows) < 4 or min(rows) >= 4 for rows in seeds)


def test_a_kink_or_an_impact_parameter_excludes_a_prompt_triplet(pipeline):
    kinked = build_helix_measurements([ConstructedTrack()], 3, z_shifts={2: 2.0})
    assert find_seed_rows(kinked, pipeline, "prompt") == set()
    displaced = build_helix_measurements([ConstructedTrack(pt=2.0, d0=3.0)], 3)
    assert find_seed_rows(displaced, pipeline, "prompt") == set()
    assert find_seed_rows(displaced, pipeline, "displaced") == {(0, 1, 2), (2, 1, 0)}  # it may also fly inwards


@pytest.mark.parametrize(("fraction", "threads"), [(0, 2), (0.01, 1), (0.7, 3), (1, 4)])
def test_the_grid_starts_each_bin_at_its_first_hit(labelled, fraction, threads):
    hits = labelled.measurements.hits
    is_selected = np.random.default_rng(0).random(len(hits)) < fraction
    grid = build_grid(labelled.measurements, labelled.beam_spot, is_selected, threads)
    assert grid.hits["index"].tolist() == np.flatnonzero(is_selected).tolist()
    expected = np.searchsorted(hits["grid_bin"][is_selected], np.arange(len(grid.bin_starts)))
    np.testing.assert_array_equal(grid.bin_starts, expected)


@compiled_function
def list_region_hits(grid, layer, region, windows, found):
    phi, half_phi, low, high = region
    lanes = SearchRegion(to_lanes(phi), to_lanes(half_phi), to_lanes(low), to_lanes(high))
    store_window(select_lanes(windows, 0), grid.geometry, to_index(to_lanes(layer)), lanes)
    return append_window_hits(grid, windows[0], False, len(grid.hits), 7, found, 0)


@pytest.mark.parametrize(("phi", "half_phi"), [(0.5, 0.2), (3.1, 0.3), (-3.1, 0.3), (3.3, 0.5), (1.0, 3.5)])
@pytest.mark.parametrize(("low", "high"), [(-60.0, 40.0), (-900.0, 900.0), (5.0, -5.0), (600.0, 700.0)])
def test_a_window_lists_exactly_the_hits_inside_it(grid, phi, half_phi, low, high):
    hits, found, layer = grid.hits, create_window_hits(len(grid.hits) + LANE_COUNT), 2
    count = list_region_hits(grid, layer, (phi, half_phi, low, high), np.empty(1, WINDOW), found)
    is_near = np.abs((hits["phi"] - phi + np.pi) % (2 * np.pi) - np.pi) <= half_phi
    expected = np.flatnonzero((hits["layer"] == layer) & is_near & (low <= hits["z"]) & (hits["z"] <= high))
    assert sorted(found.hits[:count]) == expected.tolist()
    assert (found.owners[:count] == 7).all()
    assert (count > 0) == (low < 0)


def test_the_density_equals_that_from_counting_the_hits_around_each(grid):
    hits, layers = grid.hits, grid.geometry.layers
    rows, columns = np.divmod(hits["grid_bin"], binning.COLUMN_COUNT)
    for i in np.flatnonzero(np.abs(hits["phi"]) > 2.5):  # on both sides of where the columns wrap around
        hit, layer = hits[i], layers[hits["layer"][i]]
        in_rows = (hits["layer"] == hit["layer"]) & (np.abs(rows - rows[i]) <= 1)
        distances = np.abs((columns - columns[i] + 64) % 128 - 64)
        other_count = np.sum(in_rows & (distances <= binning.DENSITY_COLUMNS)) - 1
        expected_count = in_rows.sum() * (2 * binning.DENSITY_COLUMNS + 1) / binning.COLUMN_COUNT
        excess = (other_count + binning.DENSITY_PRIOR_HITS) / (expected_count + binning.DENSITY_PRIOR_HITS)
        row_count = binning.OWN_ROW_WEIGHT * np.sum(rows == rows[i]) + binning.NEARBY_ROW_WEIGHT * in_rows.sum()
        height = max((layer["high"] - layer["low"]) / binning.ROW_COUNT, math.sqrt(2 * math.pi) * hit["sigma_v"])
        expected = math.log(excess * row_count / (2 * math.pi * hit["r"] * height))
        assert hit["log_density"] == pytest.approx(expected, abs=0.035)

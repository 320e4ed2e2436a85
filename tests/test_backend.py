import subprocess
import sys

import numba
import numpy as np
import pytest
import torch

import pairnet
from pairnet.backend.compilation import compiled_function, kernel
from pairnet.backend.intrinsics import store_tuple
from pairnet.backend.threads import count_available_threads, map_parallel, split_tasks
from pairnet.event_data.tracks import TRACK
from pairnet.finding.agreement import _fill_best_tracks
from pairnet.models.compact_mlp import pack_network, score_table
from pairnet.training.perceptron import Perceptron


@pytest.mark.parametrize("threads", [1, 2, 5])
def test_results_keep_their_order_and_errors_reach_the_caller(threads):
    assert map_parallel(lambda n: sum(range(n)), range(3000, 0, -7), threads) == [
        n * (n - 1) // 2 for n in range(3000, 0, -7)
    ]
    assert map_parallel(abs, [], threads) == []
    with pytest.raises(ZeroDivisionError):
        map_parallel(lambda n: 1 / n, range(-20, 20), threads)


@compiled_function
def store_values(array, values):
    store_tuple(array, values)


def test_a_tuple_is_stored_only_in_an_array_that_can_hold_it():
    array = np.zeros(4)
    store_values(array[:3], ((1.0, 2.0), 3.0))
    with pytest.raises(IndexError, match="3 values"):
        store_values(array[:2], ((4.0, 5.0), 6.0))
    assert array.tolist() == [1, 2, 3, 0]


@pytest.mark.parametrize(("input_count", "hidden_widths"), [(18, [32, 32]), (7, [20]), (45, [128, 64, 40])])
def test_the_compiled_network_equals_torch(input_count, hidden_widths):
    torch.manual_seed(0)
    table = np.random.default_rng(0).normal(3, 2, (200, input_count)).astype(np.float32)
    network = Perceptron(table, hidden_widths)
    expected = network(torch.from_numpy(table)).detach()
    np.testing.assert_allclose(score_table(pack_network(network.export_layers()), table), expected, atol=1e-5)


def copy_kernel(function):
    """A kernel of the same function, as a new process would create it."""
    return kernel(function.py_func)


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
@pytest.mark.parametrize("kept_fraction", [0, 0.5])
def test_a_damaged_cache_is_rebuilt(monkeypatch, tmp_path, suffix, kept_fraction):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    arguments = np.zeros(0, TRACK), np.zeros(0, TRACK), np.zeros(0, np.int64)
    copy_kernel(_fill_best_tracks)(*arguments)
    (path,) = tmp_path.rglob(f"*.{suffix}")
    path.write_bytes(path.read_bytes()[: int(kept_fraction * path.stat().st_size)])
    for expected_hit_count in (0, 1):
        (copy := copy_kernel(_fill_best_tracks))(*arguments)
        assert copy.stats.cache_hits.total() == expected_hit_count


def test_an_unwritable_cache_directory_disables_caching(monkeypatch, tmp_path):
    (tmp_path / "file").touch()
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "file"))
    assert copy_kernel(_fill_best_tracks).stats.cache_path is None


@pytest.mark.parametrize(("limit", "expected"), [("50000 100000", 1), ("max 100000", numba.config.NUMBA_NUM_THREADS)])
def test_the_thread_count_follows_a_containers_quota(monkeypatch, tmp_path, limit, expected):
    (tmp_path / "cpu.max").write_text(limit)
    monkeypatch.setattr("pairnet.backend.threads.CPU_QUOTA_FILE", tmp_path / "cpu.max")
    assert count_available_threads() == expected


def test_cached_kernels_run_in_a_process_that_has_not_loaded_the_compiler(prefix):
    pairnet.Tracker().run(pairnet.read_event(prefix))  # fills the cache, as the fixture did for the simulation
    program = f"""
import sys, pairnet
pairnet.Tracker().run(pairnet.read_event({str(prefix)!r}))
assert "numba.np.arraymath" not in sys.modules
pairnet.simulate(pileup=1, noise_per_module=0)
"""
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.parametrize("count", [0, 1, 513, 100_003])
@pytest.mark.parametrize("threads", [1, 2, 7])
def test_tasks_cover_their_range_once(count, threads):
    assert [i for part in split_tasks(count, threads) for i in range(count)[part]] == list(range(count))

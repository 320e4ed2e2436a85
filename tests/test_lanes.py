import math

import numpy as np
import pytest

from pairnet.backend.arrays import define_record
from pairnet.backend.compilation import compiled_function, inline_function
from pairnet.backend.fast_math import approximate_atan2, approximate_log, signed_log
from pairnet.backend.intrinsics import store_tuple
from pairnet.backend.lanes import LANE_COUNT, is_any, to_float, where
from pairnet.backend.record_lanes import gather_lanes, select_lanes
from pairnet.models.compact_mlp import store_rows
from pairnet.propagation.covariance import scale_covariance
from pairnet.propagation.helix import reverse_helix
from pairnet.propagation.kalman import STATE, State, load_state, store_state
from pairnet.seeding.selection import keep_passing

ITEM = define_record(a=np.float32, b=float, count=np.int8, flag=np.bool_, size=np.int16, other=np.int32, kind=np.int64)
VALUE_COUNT = 10


def create_items(count):
    rng, items = np.random.default_rng(count), np.zeros(count, ITEM)
    items["a"], items["b"] = rng.normal(0, 5, (2, count))
    items["count"], items["flag"] = rng.integers(-3, 4, count), rng.random(count) < 0.5
    items["size"], items["kind"] = rng.integers(-999, 999, (2, count))
    items["other"] = rng.permutation(count)
    return items


@inline_function
def compute_values(items, item):
    a, b, other = item.a, item.b, items[item.other]
    return (
        -a * b + item.count - other.a / 3,
        math.sqrt(abs(a)) + b**2,
        min(a, b) + max(a, 1),
        math.copysign(2.0, a),
        where(item.flag, a, 7),
        to_float((a < b) & (item.count != 0) | (item.count >= 2) & (other.count == item.count)),
        item.size + 0.5 * other.kind,
        approximate_log(abs(a)),
        signed_log(b),
        approximate_atan2(a, b),
    )


@compiled_function
def fill_tables(items, one_by_one, in_lanes):
    for i in range(len(items)):
        store_tuple(one_by_one[i], compute_values(items, items[i]))
    for start in range(0, len(items), LANE_COUNT):
        store_rows(in_lanes[start:], compute_values(items, select_lanes(items, start)))


@pytest.mark.parametrize("count", [1, LANE_COUNT, 10 * LANE_COUNT + 3])
def test_a_formula_gives_the_same_values_in_lanes(count):
    expected, actual = np.full((2, count, VALUE_COUNT), np.nan, np.float32)
    fill_tables(create_items(count), expected, actual)
    np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-5, equal_nan=False)


@compiled_function
def filter_items(items, threshold):
    count, has_any = 0, False
    for start in range(0, len(items), LANE_COUNT):
        passes = select_lanes(items, start).a > threshold
        count, has_any = keep_passing(items, start, passes, count), has_any | is_any(passes)
    return count, has_any


@pytest.mark.parametrize("threshold", [-99.0, 0.0, 9.0, 99.0])
def test_filtering_in_lanes_keeps_the_passing_records_in_order(threshold):
    items = create_items(10 * LANE_COUNT + 3)
    expected = items[items["a"] > threshold]
    assert filter_items(items, threshold) == (len(expected), len(expected) > 0)
    assert items[: len(expected)].tolist() == expected.tolist()


@compiled_function
def double_states(states, indices):
    for start in range(0, len(indices), LANE_COUNT):
        batch = gather_lanes(states, indices, start)
        state = load_state(batch.state)
        store_state(batch.state, State(reverse_helix(state.helix), scale_covariance(state.covariance, 2.0), 1.5))
        batch.count += 1


def test_lanes_write_only_their_own_records_and_keep_the_precision_of_float64():
    rng, records = np.random.default_rng(0), np.zeros(40, define_record(state=STATE, count=np.int32))
    records["state"]["helix_and_bending"] = rng.normal(size=(40, 8))
    records["state"]["covariance"][:, :15] = rng.normal(size=(40, 15))
    expected, indices = records.copy(), rng.permutation(40)[: LANE_COUNT + 3]
    expected["state"]["helix_and_bending"][indices] *= [1, 1, 1, -1, -1, -1, -1, 0]
    expected["state"]["helix_and_bending"][indices, 7], expected["count"][indices] = 1.5, 1
    expected["state"]["covariance"][indices] *= 2
    double_states(records, indices)
    np.testing.assert_array_equal(records, expected)

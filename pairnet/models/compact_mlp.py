"""The forward pass of a small ReLU network, inside a kernel."""

import math
from typing import Any, NamedTuple

import numpy as np

from pairnet.backend.arrays import Array, FeatureTable, FloatArray, IndexArray
from pairnet.backend.compilation import compiled_function, inline_function, kernel
from pairnet.backend.dense_layers import BLOCK_WIDTH, apply_block
from pairnet.backend.intrinsics import STACK_LENGTH, allocate_on_stack, load_lanes, store_lanes
from pairnet.backend.lanes import LANE_COUNT, Lanes, is_any, to_lanes
from pairnet.backend.threads import map_ranges
from pairnet.errors import InputError

MAX_WIDTH = STACK_LENGTH // (2 * LANE_COUNT)

type Layers = list[tuple[Array, Array]]  # weight (output_count, input_count) and bias, as torch holds them
type ScoredRecords = Array  # (n,) records with a `logit` field


class PackedNetwork(NamedTuple):
    weights: FloatArray  # for each hidden layer and each block of outputs: the bias, and then a row for each input
    input_count: int
    width: int  # a multiple of BLOCK_WIDTH
    depth: int  # hidden layers


def pack_network(layers: Layers) -> PackedNetwork:
    """Arrange the weights for the forward pass, padded with zeros."""
    width = math.ceil(max(len(bias) for _, bias in layers) / BLOCK_WIDTH) * BLOCK_WIDTH
    if width > MAX_WIDTH or len(layers) < 2:
        raise InputError(f"a compact network needs one or more hidden layers, at most {MAX_WIDTH} wide")
    input_count, parts = layers[0][0].shape[1], []
    for i, (weight, bias) in enumerate(layers):
        rows = np.zeros((1 + (width if i else input_count), width if i < len(layers) - 1 else 1), np.float32)
        rows[0, : len(bias)], rows[1 : 1 + weight.shape[1], : len(bias)] = bias, weight.T
        parts += [rows[:, start : start + BLOCK_WIDTH].ravel() for start in range(0, rows.shape[1], BLOCK_WIDTH)]
    return PackedNetwork(np.concatenate(parts), input_count, width, len(layers) - 1)


def create_zero_layers(input_count: int) -> Layers:
    """A network whose logit is always zero, for a role that is not trained yet."""
    return [(np.zeros((1, input_count)), np.zeros(1)), (np.zeros((1, 1)), np.zeros(1))]


@inline_function
def _list_active_inputs(inputs: FloatArray, count: int, indices: IndexArray) -> int:
    """Those that are not zero in every lane. Neighboring examples are alike, so they share many inactive units."""
    active_count = 0
    for i in range(count):
        indices[np.uint64(active_count)] = i
        active_count += is_any(load_lanes(inputs, i * LANE_COUNT) != 0)
    return active_count


@compiled_function
def _run_forward(network: PackedNetwork, inputs: FloatArray) -> Lanes:
    weights, count = network.weights, network.input_count
    memory, active = allocate_on_stack(np.float32), allocate_on_stack(np.uint32)
    for layer in range(network.depth):
        outputs, active_count = (
            memory[MAX_WIDTH * LANE_COUNT * (layer % 2) :],
            _list_active_inputs(inputs, count, active),
        )
        for first in range(0, network.width, BLOCK_WIDTH):
            apply_block(weights, inputs, active, active_count, outputs[first * LANE_COUNT :])
            weights = weights[(count + 1) * BLOCK_WIDTH :]
        inputs, count = outputs, network.width
    total = to_lanes(weights[0])
    for first in range(0, count, BLOCK_WIDTH):
        for k in range(BLOCK_WIDTH):
            total += weights[np.uint64(1 + first + k)] * load_lanes(inputs, (first + k) * LANE_COUNT)
    return total


@inline_function
def compute_logits(network: PackedNetwork, features: Any) -> Lanes:
    """From a nested tuple of lanes."""
    inputs = allocate_on_stack(np.float32)
    store_lanes(inputs, features)
    return _run_forward(network, inputs)


@inline_function
def store_rows(table: FeatureTable, features: Any) -> None:
    """Write a nested tuple of lanes to the first LANE_COUNT rows of `table`. Further columns get arbitrary values."""
    inputs = allocate_on_stack(np.float32)
    store_lanes(inputs, features)
    for lane in range(min(LANE_COUNT, len(table))):
        for j in range(table.shape[1]):
            table[lane, j] = inputs[j * LANE_COUNT + lane]


@compiled_function
def fill_logits(network: PackedNetwork, table: FeatureTable, logits: FloatArray) -> None:
    """`logits` has one element for each row of `table`."""
    inputs = allocate_on_stack(np.float32)
    for start in range(0, len(table), LANE_COUNT):
        for lane in range(LANE_COUNT):
            row = table[min(start + lane, len(table) - 1)]
            for j in range(np.uint64(len(row))):
                inputs[j * np.uint64(LANE_COUNT) + np.uint64(lane)] = row[j]
        result = _run_forward(network, inputs)
        for lane in range(min(LANE_COUNT, len(table) - start)):
            logits[start + lane] = result[lane]


@kernel
def _score_rows(network: PackedNetwork, table: FeatureTable, logits: FloatArray) -> None:
    fill_logits(network, table, logits)


def score_table(network: PackedNetwork, table: FeatureTable, threads: int = 1) -> FloatArray:
    """The logit of each row."""
    logits = np.empty(len(table), np.float32)
    map_ranges(lambda start, stop: _score_rows(network, table[start:stop], logits[start:stop]), len(table), threads)
    return logits

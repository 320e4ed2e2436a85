"""The probabilities of the pairs that have been scored, in a hash table that kernels read."""

from collections.abc import Callable

import numpy as np

from pairnet.backend.arrays import Array, FloatArray, IndexArray, IntArray, MaskArray, define_record
from pairnet.backend.compilation import inline_function, kernel
from pairnet.backend.lanes import to_float

SCORED_PAIR = define_record(low=np.int32, high=np.int32, probability=np.float32)  # two hit indices, with low < high
UNSCORED = -1.0
MAX_LOAD = 0.6  # of the table, above which linear probing slows down
FIBONACCI_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)  # 2**64 over the golden ratio
INITIAL_CAPACITY = 1024

type ScoredPairArray = Array  # (n,) SCORED_PAIR records; in a hash table, an empty one has high == 0
type Cascade = Callable[[IndexArray, IndexArray], tuple[IndexArray, FloatArray]]  # the surviving rows and their logits


def compute_probability(logits: FloatArray) -> FloatArray:
    """The logistic function, without overflow. SciPy's would add its import time to every preset."""
    return np.exp(-np.logaddexp(0, -logits))


def encode_pairs(first: IndexArray, second: IndexArray) -> IntArray:
    """One integer for each unordered pair of hit indices."""
    return np.minimum(first, second).astype(np.int64) << 32 | np.maximum(first, second)


@inline_function
def _find_slot(table: ScoredPairArray, low: int, high: int) -> int:
    """The entry of a pair, or the empty one where it belongs. The table's length is a power of two."""
    mask = len(table) - 1
    slot = int(np.int64((np.uint64(low) << np.uint64(32) | np.uint64(high)) * FIBONACCI_MULTIPLIER >> np.uint64(32)))
    slot &= mask
    while table[slot].high and (table[slot].low != low or table[slot].high != high):
        slot = (slot + 1) & mask
    return slot


@inline_function
def get_probability(table: ScoredPairArray, first: int, second: int) -> float:
    """Of two different hits in either order, or UNSCORED."""
    entry = table[_find_slot(table, min(first, second), max(first, second))]
    return to_float(entry.probability) if entry.high else UNSCORED


@kernel
def _insert_pairs(
    table: ScoredPairArray, first: IndexArray, second: IndexArray, slots: IndexArray, is_new: MaskArray
) -> None:
    """Give each pair an entry, with probability 0 if it is new. The last four arrays have one element a pair."""
    for i in range(len(first)):
        low, high = min(first[i], second[i]), max(first[i], second[i])
        slots[i] = _find_slot(table, low, high)
        entry = table[slots[i]]
        is_new[i] = entry.high == 0
        entry.low, entry.high = low, high


@kernel
def _rehash_table(old_table: ScoredPairArray, table: ScoredPairArray) -> None:
    """Copy every entry to the larger, empty `table`."""
    for entry in old_table:
        if entry.high:
            table[_find_slot(table, entry.low, entry.high)] = entry


class PairCache:
    """Scores each pair of an event once. A pair that the cascade rejects has probability 0."""

    def __init__(self, run_cascade: Cascade) -> None:
        self.run_cascade, self.table, self.count = run_cascade, np.zeros(INITIAL_CAPACITY, SCORED_PAIR), 0

    def _reserve_slots(self, first: IndexArray, second: IndexArray) -> tuple[IndexArray, IndexArray]:
        """The slot of each pair, and the rows of those that were absent."""
        capacity = len(self.table)
        while self.count + len(first) > MAX_LOAD * capacity:
            capacity *= 2
        if capacity > len(self.table):
            old_table, self.table = self.table, np.zeros(capacity, SCORED_PAIR)
            _rehash_table(old_table, self.table)
        slots, is_new = np.empty(len(first), np.int64), np.empty(len(first), bool)
        _insert_pairs(self.table, np.array(first, np.int32), np.array(second, np.int32), slots, is_new)
        new_rows = np.flatnonzero(is_new)
        self.count += len(new_rows)
        return slots, new_rows

    def add_logits(self, first: IndexArray, second: IndexArray, logits: FloatArray) -> None:
        """Of pairs that were scored elsewhere. A pair that is present keeps its probability."""
        slots, new_rows = self._reserve_slots(first, second)
        self.table["probability"][slots[new_rows]] = compute_probability(logits[new_rows])

    def score_pairs(self, first: IndexArray, second: IndexArray) -> FloatArray:
        """The probability of each pair, scoring those that are absent."""
        slots, new_rows = self._reserve_slots(first, second)
        rows, logits = self.run_cascade(first[new_rows], second[new_rows])
        self.table["probability"][slots[new_rows[rows]]] = compute_probability(logits)
        return self.table["probability"][slots]

    def get_entries(self) -> ScoredPairArray:
        """The pairs that the cascade kept."""
        return self.table.take(np.flatnonzero(self.table["probability"]))

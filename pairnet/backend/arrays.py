"""The array types that kernels take. A module that defines a record type also names its arrays."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np
import numpy.typing as npt

from pairnet.backend.threads import map_parallel

MIN_PARALLEL_BYTES = 1 << 21
CACHE_LINE_BYTES = 64

type Array = npt.NDArray[Any]
type Record = Any  # one row of a structured array
type FloatArray = Array  # (n,) of float32 or float64
type IntArray = Array  # (n,) of integers: ids, counts or keys
type IndexArray = Array  # (n,) of integer indices into another array; -1 is none
type MaskArray = Array  # (n,) of bool
type VectorArray = Array  # (n, 3) of float: x, y and z
type FeatureTable = Array  # (row_count, feature_count) of float32: the inputs of a network


def define_record(**fields: Any) -> np.dtype[np.void]:
    """A structured dtype, so that kernels address columns by name."""
    return np.dtype(list(fields.items()), align=True)


def allocate_aligned(count: int, dtype: npt.DTypeLike) -> Array:
    """Like `np.empty`, but it starts on a cache line, so that an item or a vector touches the fewest of them."""
    size = count * np.dtype(dtype).itemsize
    memory = np.empty(size + CACHE_LINE_BYTES, np.uint8)
    return np.ndarray(count, dtype, memory, offset=-memory.ctypes.data % CACHE_LINE_BYTES)


def convert_column(values: npt.ArrayLike, dtype: npt.DTypeLike) -> Array:
    """Always contiguous and read-only, so that one compiled kernel serves the columns of every frame."""
    column = np.ascontiguousarray(values, dtype).view()
    column.flags.writeable = False
    return column


def concatenate_records(parts: Sequence[Array], threads: int = 1) -> Array:
    """Join rows as plain bytes, which NumPy copies many times faster than field by field."""
    if threads == 1 or sum(part.nbytes for part in parts) < MIN_PARALLEL_BYTES:
        return np.concatenate([part.view(np.uint8) for part in parts]).view(parts[0].dtype)
    joined = np.empty((sum(map(len, parts)), *parts[0].shape[1:]), parts[0].dtype)
    ends = accumulate(map(len, parts))
    copies = [(joined[end - len(part) : end], part) for part, end in zip(parts, ends, strict=True)]
    map_parallel(lambda copy: np.copyto(copy[0].view(np.uint8), copy[1].view(np.uint8)), copies, threads)
    return joined

"""The inner loops of a network's layers, with their sums held in vector registers.

A block of weights is a row of BLOCK_WIDTH biases, followed by such a row for each input.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from pairnet.backend.intrinsics import FLOAT_BYTES
from pairnet.backend.lanes import LANE_COUNT, broadcast_value

BLOCK_WIDTH = 8  # outputs that are computed together: enough to hide the latency of a multiply-add

_FLOAT = ir.FloatType()


class _Floats:
    """Generates the loads and stores of a float32 array."""

    def __init__(self, context: Any, builder: Any, array_type: Any, array: Any) -> None:
        self.builder, self.data = builder, context.make_array(array_type)(context, builder, array).data

    def _get_pointer(self, offsets: tuple[Any, ...], value_type: Any) -> Any:
        pointer = self.data
        for offset in offsets:
            pointer = cgutils.gep(self.builder, pointer, offset)
        return self.builder.bitcast(pointer, value_type.as_pointer())

    def load_vector(self, count: int, *offsets: Any) -> Any:
        return self.builder.load(self._get_pointer(offsets, ir.VectorType(_FLOAT, count)), align=FLOAT_BYTES)

    def broadcast_value(self, count: int, *offsets: Any) -> Any:
        return broadcast_value(self.builder, self.builder.load(self._get_pointer(offsets, _FLOAT)), count)

    def store_relu(self, value: Any, offset: int) -> None:
        zero = ir.Constant(value.type, None)
        value = self.builder.select(self.builder.fcmp_ordered(">", value, zero), value, zero)
        self.builder.store(value, self._get_pointer((offset,), value.type), align=FLOAT_BYTES)


def _wrap_arrays(context: Any, builder: Any, signature: Any, args: Any) -> list[Any]:
    pairs = zip(signature.args, args, strict=True)
    return [_Floats(context, builder, kind, value) if isinstance(kind, types.Array) else value for kind, value in pairs]


def _add_product(builder: Any, total: Any, a: Any, b: Any) -> None:
    product = builder.fmul(a, b, flags=["contract"])
    builder.store(builder.fadd(builder.load(total), product, flags=["contract"]), total)


def _scale_index(builder: Any, index: Any, factor: int) -> Any:
    return builder.mul(index, index.type(factor))


@intrinsic
def apply_block(_typing: Any, weights: Any, inputs: Any, indices: Any, _count: Any, outputs: Any) -> Any:
    """relu(bias + inputs @ W) for the block at weights[0], from the inputs at indices[:count].

    Inputs and outputs are stored lanes.
    """

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> None:
        rows, source, active, count, destination = _wrap_arrays(context, builder, signature, args)
        sums = [cgutils.alloca_once_value(builder, rows.broadcast_value(LANE_COUNT, k)) for k in range(BLOCK_WIDTH)]
        with cgutils.for_range(builder, count) as loop:
            i = builder.zext(builder.load(builder.gep(active.data, [loop.index])), count.type)
            values = source.load_vector(LANE_COUNT, _scale_index(builder, i, LANE_COUNT))
            row = _scale_index(builder, i, BLOCK_WIDTH)
            for k, total in enumerate(sums):
                _add_product(builder, total, values, rows.broadcast_value(LANE_COUNT, row, BLOCK_WIDTH + k))
        for k, total in enumerate(sums):
            destination.store_relu(builder.load(total), k * LANE_COUNT)

    return types.none(weights, inputs, indices, types.intp, outputs), generate_code

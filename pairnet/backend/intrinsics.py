"""Stack memory, prefetching, tuples in arrays and the bits of a float: operations that numba cannot express."""

from itertools import batched, chain
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing import signature
from numba.extending import intrinsic

from pairnet.backend.arrays import CACHE_LINE_BYTES
from pairnet.backend.lanes import FLOAT_LANES, INT32, INT_LANES, LANE_COUNT, MASK_LANES, LaneType, broadcast_value
from pairnet.backend.record_lanes import BLOCK_BYTES, RecordLaneType, load_block, store_block

STACK_LENGTH = 256 * LANE_COUNT  # the inputs and outputs of one layer of a network, in every lane
FLOAT_BYTES = 4
PREFETCH_DISTANCE = 16  # iterations of a short loop, which take about as long as a load from memory


def _get_checked_pointer(context: Any, builder: Any, array_type: Any, array: Any, count: int) -> Any:
    """The data of an array, with a run-time check that it holds at least `count` elements."""
    if array_type.ndim != 1 or array_type.layout != "C":
        raise TypeError(f"expected a contiguous array of one dimension, not {array_type}")
    structure = context.make_array(array_type)(context, builder, array)
    (length,) = cgutils.unpack_tuple(builder, structure.shape)
    with cgutils.if_unlikely(builder, builder.icmp_signed("<", length, length.type(count))):
        context.call_conv.return_user_exc(
            builder, IndexError, (f"the array is shorter than the tuple's {count} values",)
        )
    return structure.data


def _flatten_tuple(builder: Any, value_type: Any, value: Any) -> list[tuple[Any, Any]]:
    """The type and the value of each number in a nested tuple."""
    if not isinstance(value_type, types.BaseTuple):
        return [(value_type, value)]
    items = ((item_type, builder.extract_value(value, i)) for i, item_type in enumerate(value_type))
    return [leaf for item in items for leaf in _flatten_tuple(builder, *item)]


def _list_block_offsets(field: Any) -> range:
    return range(0, field.nitems * field.dtype.bitwidth // 8, BLOCK_BYTES)


@intrinsic
def allocate_on_stack(_typing: Any, dtype: Any) -> Any:
    """An array of STACK_LENGTH numbers, in the caller's stack frame."""
    element = dtype.instance_type
    array_type = element[::1]

    def generate_code(context: Any, builder: Any, _signature: Any, _args: Any) -> Any:
        memory = cgutils.alloca_once(builder, context.get_data_type(element), STACK_LENGTH)
        memory.align = CACHE_LINE_BYTES
        array = context.make_array(array_type)(context, builder)
        length, stride = (context.get_constant(types.intp, n) for n in (STACK_LENGTH, element.bitwidth // 8))
        context.populate_array(array, data=memory, shape=[length], strides=[stride], itemsize=stride, meminfo=None)
        return array._getvalue()

    return signature(array_type, dtype), generate_code


@intrinsic
def prefetch_item(_typing: Any, array: Any, _index: Any) -> Any:
    """Start loading array[index] into the processor's cache. The index may lie outside the array."""

    def generate_code(context: Any, builder: Any, _signature: Any, args: Any) -> None:
        pointer = builder.gep(context.make_array(array)(context, builder, args[0]).data, [args[1]])
        function_type = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, INT32, INT32, INT32])
        prefetch = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
        is_write, locality, is_data = INT32(0), INT32(3), INT32(1)
        builder.call(prefetch, [builder.bitcast(pointer, cgutils.voidptr_t), is_write, locality, is_data])

    return types.none(array, types.intp), generate_code


@intrinsic
def store_tuple(_typing: Any, array: Any, values: Any) -> Any:
    """Write the numbers of a nested tuple to the start of `array`. Raises IndexError if it is too short.

    A field of records in lanes takes a tuple that fills it.
    """

    def generate_code(context: Any, builder: Any, _signature: Any, args: Any) -> None:
        leaves = _flatten_tuple(builder, values, args[1])
        data = _get_checked_pointer(context, builder, array, args[0], len(leaves))
        for i, (value_type, value) in enumerate(leaves):
            builder.store(context.cast(builder, value, value_type, array.dtype), cgutils.gep(builder, data, i))

    def generate_lane_code(context: Any, builder: Any, _signature: Any, args: Any) -> None:
        dtype, leaves = array.element.dtype, _flatten_tuple(builder, values, args[1])
        lanes = [context.cast(builder, value, value_type, LaneType(dtype)) for value_type, value in leaves]
        offsets = _list_block_offsets(array.element)
        for offset, block in zip(offsets, batched(lanes, 8 * BLOCK_BYTES // dtype.bitwidth), strict=True):
            store_block(builder, args[0], offset, list(block))

    return types.none(array, values), generate_lane_code if isinstance(array, RecordLaneType) else generate_code


@intrinsic
def load_tuple(_typing: Any, field: Any) -> Any:
    """The elements of a record's array field: as float64, or as lanes for records in lanes."""
    has_lanes = isinstance(field, RecordLaneType)
    array = field.element if has_lanes else field
    result = types.UniTuple(LaneType(array.dtype) if has_lanes else types.float64, array.nitems)

    def generate_code(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        data = context.make_array(array)(context, builder, args[0]).data
        values = [builder.load(cgutils.gep(builder, data, i)) for i in range(array.nitems)]
        return cgutils.pack_array(builder, [context.cast(builder, x, array.dtype, types.float64) for x in values])

    def generate_lane_code(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        element, count = context.get_data_type(array.dtype), 8 * BLOCK_BYTES // array.dtype.bitwidth
        blocks = [load_block(builder, args[0], at, element, count) for at in _list_block_offsets(array)]
        return cgutils.pack_array(builder, [lanes for block in blocks for lanes in block])

    return result(field), generate_lane_code if has_lanes else generate_code


@intrinsic
def store_lanes(_typing: Any, array: Any, values: Any) -> Any:
    """Write the n-th lanes of a nested tuple to array[n * LANE_COUNT :]. Raises IndexError if it is too short."""

    def generate_code(context: Any, builder: Any, _signature: Any, args: Any) -> None:
        leaves = _flatten_tuple(builder, values, args[1])
        data = _get_checked_pointer(context, builder, array, args[0], len(leaves) * LANE_COUNT)
        for i, (value_type, value) in enumerate(leaves):
            lanes = context.cast(builder, value, value_type, FLOAT_LANES)
            pointer = builder.bitcast(cgutils.gep(builder, data, i * LANE_COUNT), lanes.type.as_pointer())
            builder.store(lanes, pointer, align=FLOAT_BYTES)

    return types.none(array, values), generate_code


@intrinsic
def load_lanes(_typing: Any, array: Any, _start: Any) -> Any:
    """array[start : start + LANE_COUNT] of a contiguous float32 array, which must hold them all."""

    def generate_code(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        data = context.make_array(array)(context, builder, args[0]).data
        return builder.load(builder.gep(data, [args[1]]), typ=context.get_value_type(FLOAT_LANES), align=FLOAT_BYTES)

    return FLOAT_LANES(array, types.intp), generate_code


def _get_bit_position_table(module: Any) -> Any:
    """For each byte, the positions of its set bits."""
    if "bit_positions" not in module.globals:
        rows = (sorted(range(8), key=lambda position: not byte >> position & 1) for byte in range(256))
        cgutils.global_constant(module, "bit_positions", cgutils.make_bytearray(bytes(chain.from_iterable(rows))))
    return module.globals["bit_positions"]


@intrinsic
def append_lane_indices(_typing: Any, array: Any, _count: Any, _passes: Any, _start: Any, _stop: Any) -> Any:
    """Append `start + lane` for the lanes that pass and lie below `stop` to the first `count` of an int32 array.

    Returns the new count. It does not branch, and so overwrites up to LANE_COUNT elements after those.
    """

    def generate_code(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        data, (count, passes, start, stop) = context.make_array(array)(context, builder, args[0]).data, args[1:]
        indices = builder.add(
            broadcast_value(builder, start), ir.Constant(ir.VectorType(INT32, LANE_COUNT), list(range(LANE_COUNT)))
        )
        passes = builder.and_(passes, builder.icmp_signed("<", indices, broadcast_value(builder, stop)))
        bits, table = builder.bitcast(passes, ir.IntType(LANE_COUNT)), _get_bit_position_table(builder.module)
        for first in range(0, LANE_COUNT, 8):
            byte = builder.and_(builder.lshr(builder.zext(bits, count.type), count.type(first)), count.type(255))
            row = builder.gep(table, [count.type(0), builder.mul(byte, count.type(8))])
            positions = builder.load(row, typ=ir.VectorType(ir.IntType(8), 8), align=1)
            offset = broadcast_value(builder, builder.add(start, INT32(first)), 8)
            values = builder.add(builder.zext(positions, offset.type), offset)
            builder.store(values, builder.bitcast(builder.gep(data, [count]), values.type.as_pointer()), align=4)
            count = builder.add(count, builder.ctpop(byte))
        return count

    return types.intp(array, types.intp, MASK_LANES, types.int32, types.int32), generate_code


@intrinsic
def fill_lanes(_typing: Any, array: Any, _start: Any, _value: Any) -> Any:
    """array[start : start + LANE_COUNT] = value, for a contiguous int32 array that must hold them all."""

    def generate_code(context: Any, builder: Any, _signature: Any, args: Any) -> None:
        data, values = context.make_array(array)(context, builder, args[0]).data, broadcast_value(builder, args[2])
        builder.store(values, builder.bitcast(builder.gep(data, [args[1]]), values.type.as_pointer()), align=4)

    return types.none(array, types.intp, types.int32), generate_code


@intrinsic
def convert_bits_to_float(_typing: Any, value: Any, _offset: Any) -> Any:
    """The bits of `value` in float32, read as an integer, less `offset`. Also for lanes."""
    result = FLOAT_LANES if isinstance(value, LaneType) else types.float64
    single, integer = (FLOAT_LANES, INT_LANES) if result == FLOAT_LANES else (types.float32, types.int32)

    def generate_code(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return context.cast(builder, builder.sub(builder.bitcast(args[0], args[1].type), args[1]), integer, result)

    return result(single, integer), generate_code

"""Records in SIMD lanes. An array of records, indexed by lanes, reads and writes each field as lanes."""

import operator
from collections.abc import Iterable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.imputils import lower_getattr_generic, lower_setattr_generic
from numba.core.typing.templates import AttributeTemplate, infer_getattr
from numba.extending import intrinsic, models, register_model

from pairnet.backend.lanes import (
    FLOAT_LANES,
    INT32,
    INT_LANES,
    LANE_COUNT,
    LONG_LANES,
    MASK_LANES,
    LaneType,
    pack_values,
    register_operation,
)

BLOCK_BYTES = 16  # that a processor shuffles cheaply

_BYTE_POINTER = ir.IntType(8).as_pointer()


class RecordLaneType(types.Type):
    """A pointer in each lane, to a record or to a field that is an array."""

    def __init__(self, element: Any) -> None:
        self.element = element
        super().__init__(f"record_lanes({element})")

    @property
    def mangling_args(self) -> Any:
        return "record_lanes", (self.element,)


@register_model(RecordLaneType)
def _build_record_model(manager: Any, lane_type: Any) -> Any:
    return models.PrimitiveModel(manager, lane_type, ir.ArrayType(_BYTE_POINTER, LANE_COUNT))


def _get_pointers(context: Any, builder: Any, array_type: Any, array: Any, indices: list[Any]) -> list[Any]:
    array, check = context.make_array(array_type)(context, builder, array), context.enable_boundscheck
    return [cgutils.get_item_pointer(context, builder, array_type, array, [i], boundscheck=check) for i in indices]


def _pack_pointers(builder: Any, pointers: list[Any]) -> Any:
    return cgutils.pack_array(builder, [builder.bitcast(pointer, _BYTE_POINTER) for pointer in pointers])


def _offset_pointers(builder: Any, records: Any, offset: int, value_type: Any) -> list[Any]:
    pointers = (builder.gep(pointer, [cgutils.intp_t(offset)]) for pointer in cgutils.unpack_tuple(builder, records))
    return [builder.bitcast(pointer, value_type.as_pointer()) for pointer in pointers]


def _infer_item_signature(array: Any, _indices: Any) -> Any:
    if not isinstance(array, types.Array):
        return None
    return (RecordLaneType if isinstance(array.dtype, types.Record) else LaneType)(array.dtype)(array, INT_LANES)


@register_operation(operator.getitem, _infer_item_signature, types.Array, INT_LANES)
def _gather_items(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    indices = [builder.sext(builder.extract_element(args[1], INT32(i)), cgutils.intp_t) for i in range(LANE_COUNT)]
    pointers = _get_pointers(context, builder, signature.args[0], args[0], indices)
    if isinstance(signature.return_type, RecordLaneType):
        return _pack_pointers(builder, pointers)
    return pack_values(builder, [builder.load(pointer) for pointer in pointers])


def _get_lane_pointers(context: Any, builder: Any, array_type: Any, array: Any, start: Any) -> list[Any]:
    (length,) = cgutils.unpack_tuple(builder, context.make_array(array_type)(context, builder, array).shape)
    last, indices = builder.sub(length, length.type(1)), [builder.add(start, start.type(i)) for i in range(LANE_COUNT)]
    indices = [builder.select(builder.icmp_signed("<", index, last), index, last) for index in indices]
    return _get_pointers(context, builder, array_type, array, indices)


@intrinsic
def select_lanes(_typing: Any, records: Any, _start: Any) -> Any:
    """records[start : start + LANE_COUNT] as lanes. Those beyond the end repeat the last record."""

    def generate_code(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return _pack_pointers(builder, _get_lane_pointers(context, builder, records, *args))

    return RecordLaneType(records.dtype)(records, types.intp), generate_code


@intrinsic
def gather_lanes(_typing: Any, records: Any, indices: Any, _start: Any) -> Any:
    """records[indices[start : start + LANE_COUNT]] as lanes, likewise."""

    def generate_code(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        loaded = map(builder.load, _get_lane_pointers(context, builder, indices, args[1], args[2]))
        rows = [context.cast(builder, index, indices.dtype, types.intp) for index in loaded]
        return _pack_pointers(builder, _get_pointers(context, builder, records, args[0], rows))

    return RecordLaneType(records.dtype)(records, indices, types.intp), generate_code


def _shuffle_lanes(builder: Any, a: Any, b: Any, indices: Iterable[int]) -> Any:
    """The elements at `indices` of `a` followed by `b`."""
    indices = list(indices)
    return builder.shuffle_vector(a, b, ir.Constant(ir.VectorType(INT32, len(indices)), indices))


def _transpose_blocks(builder: Any, rows: list[Any]) -> list[Any]:
    """Of 2 or 4 vectors: each square of BLOCK_BYTES across."""

    def shuffle_blocks(a: Any, b: Any, pattern: Iterable[int]) -> Any:
        return _shuffle_lanes(builder, a, b, (at + i for at in range(0, LANE_COUNT, len(rows)) for i in pattern))

    if len(rows) == 2:
        return [shuffle_blocks(rows[0], rows[1], (i, LANE_COUNT + i)) for i in (0, 1)]
    columns = []
    for first in (0, 2):
        interleaved = [first + i for i in (0, LANE_COUNT, 1, LANE_COUNT + 1)]
        low, high = shuffle_blocks(rows[0], rows[1], interleaved), shuffle_blocks(rows[2], rows[3], interleaved)
        columns += [shuffle_blocks(low, high, (i, i + 1, LANE_COUNT + i, LANE_COUNT + i + 1)) for i in (0, 2)]
    return columns


def load_block(builder: Any, records: Any, offset: int, element: Any, count: int) -> list[Any]:
    """Lanes of each of the `count` values in the BLOCK_BYTES at `offset`, at a quarter of the cost of scalar loads."""
    rows = [
        builder.load(at, align=4) for at in _offset_pointers(builder, records, offset, ir.VectorType(element, count))
    ]
    while len(rows) > count:
        pairs = ((rows[i], rows[i + count]) for i in range(len(rows)) if i % (2 * count) < count)
        rows = [_shuffle_lanes(builder, a, b, range(2 * a.type.count)) for a, b in pairs]
    return _transpose_blocks(builder, rows)


def store_block(builder: Any, records: Any, offset: int, values: list[Any]) -> None:
    """The inverse of `load_block`."""
    rows, count = _transpose_blocks(builder, values), len(values)
    pointers = _offset_pointers(builder, records, offset, ir.VectorType(values[0].type.element, count))
    for lane, pointer in enumerate(pointers):
        row, first = rows[lane % count], lane // count * count
        builder.store(_shuffle_lanes(builder, row, row, range(first, first + count)), pointer, align=4)


def _get_field_type(records: Any, name: str) -> Any:
    field = records.element.typeof(name)
    if isinstance(field, types.Record | types.Array):
        return RecordLaneType(field)
    if isinstance(field, types.Float):
        return FLOAT_LANES
    return MASK_LANES if field == types.boolean else LONG_LANES if field == types.int64 else INT_LANES


@infer_getattr
class _FieldTemplate(AttributeTemplate):
    key = RecordLaneType

    def generic_resolve(self, records: Any, name: str) -> Any:
        return _get_field_type(records, name)


@lower_getattr_generic(RecordLaneType)
def _gather_field(context: Any, builder: Any, records: Any, value: Any, name: str) -> Any:
    """LLVM shares the load of a block between its fields."""
    field, offset, result = records.element.typeof(name), records.element.offset(name), _get_field_type(records, name)
    if isinstance(result, RecordLaneType):
        return _pack_pointers(builder, _offset_pointers(builder, value, offset, _BYTE_POINTER))
    element = context.get_data_type(field)
    if field in (types.float64, types.int64):
        pointers = _offset_pointers(builder, value, offset, element)
        return context.cast(builder, pack_values(builder, list(map(builder.load, pointers))), LaneType(field), result)
    if records.element.size < BLOCK_BYTES:
        raise TypeError(f"a record in lanes needs at least {BLOCK_BYTES} bytes, not {records.element.size}")
    first = min(offset // BLOCK_BYTES * BLOCK_BYTES, records.element.size - BLOCK_BYTES)
    index, byte = divmod(offset - first, 4)
    words = load_block(builder, value, first, INT32, 4)[index]
    if field == types.float32:
        return builder.bitcast(words, context.get_value_type(result))
    if element.width < INT32.width:
        words = builder.trunc(builder.lshr(words, words.type(8 * byte)), ir.VectorType(element, LANE_COUNT))
        words = builder.sext(words, ir.VectorType(INT32, LANE_COUNT))
    return builder.icmp_signed("!=", words, words.type(0)) if field == types.boolean else words


@lower_setattr_generic(RecordLaneType)
def _scatter_field(context: Any, builder: Any, signature: Any, args: Any, name: str) -> None:
    """For a float32 or an int32. A record that fills several lanes must get one value from them all."""
    record = signature.args[0].element
    lanes = context.cast(builder, args[1], signature.args[1], LaneType(record.typeof(name)))
    for lane, pointer in enumerate(_offset_pointers(builder, args[0], record.offset(name), lanes.type.element)):
        builder.store(builder.extract_element(lanes, INT32(lane)), pointer)

"""SIMD lanes as numba types, so that one formula compiles for a single value and for LANE_COUNT of them at once.

Lanes have the operators of a float32, and lanes of float64 keep their precision through + - * and /. A formula that
serves both forms calls `where` in place of a branch on its data.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features
from numba.core.typeconv import Conversion
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import intrinsic, lower_builtin, lower_cast, models, register_model

LANE_COUNT = 16 if "+avx512f" in get_host_cpu_features() else 8  # float32 values in a vector register

type Lanes = Any  # LANE_COUNT numbers, or LANE_COUNT records

INT32 = ir.IntType(32)
_FLOATS = ir.VectorType(ir.FloatType(), LANE_COUNT)


class LaneType(types.Type):
    def __init__(self, element: Any) -> None:
        self.element = element
        super().__init__(f"lanes({element})")

    def can_convert_from(self, _context: Any, other: Any) -> Any:
        """A variable may hold a number in one branch and lanes in another."""
        return Conversion.safe if isinstance(other, types.Number | types.Boolean) else None


FLOAT_LANES, DOUBLE_LANES = LaneType(types.float32), LaneType(types.float64)
INT_LANES, LONG_LANES, MASK_LANES = map(LaneType, (types.int32, types.int64, types.boolean))


@register_model(LaneType)
def _build_lane_model(manager: Any, lane_type: Any) -> Any:
    element = manager.lookup(lane_type.element).get_value_type()
    return models.PrimitiveModel(manager, lane_type, ir.VectorType(element, LANE_COUNT))


def pack_values(builder: Any, values: list[Any]) -> Any:
    vector = ir.Constant(ir.VectorType(values[0].type, len(values)), ir.Undefined)
    for lane, value in enumerate(values):
        vector = builder.insert_element(vector, value, INT32(lane))
    return vector


def broadcast_value(builder: Any, value: Any, count: int = LANE_COUNT) -> Any:
    single = pack_values(builder, [value])
    return builder.shuffle_vector(single, single, ir.Constant(ir.VectorType(INT32, count), None))


@lower_cast(types.Number, LaneType)
@lower_cast(types.Boolean, LaneType)
def _convert_scalar(context: Any, builder: Any, source: Any, target: Any, value: Any) -> Any:
    return broadcast_value(builder, context.cast(builder, value, source, target.element))


@lower_cast(LaneType, LaneType)
def _convert_lanes(context: Any, builder: Any, source: Any, target: Any, value: Any) -> Any:
    by_source = {MASK_LANES: builder.uitofp, FLOAT_LANES: builder.fpext, DOUBLE_LANES: builder.fptrunc}
    convert = builder.fptosi if target == INT_LANES else by_source.get(source, builder.sitofp)
    return convert(value, context.get_value_type(target))


def register_operation(function: Any, infer_signature: Callable[..., Any], *argument_types: Any) -> Any:
    """A decorator for the code generator of `function`, on arguments for which `infer_signature` returns one."""

    @infer_global(function)
    class Template(AbstractTemplate):
        key = function

        def generic(self, arguments: Any, _keywords: Any) -> Any:
            has_lanes = any(isinstance(argument, LaneType) for argument in arguments)
            return infer_signature(*arguments) if has_lanes else None

    return lower_builtin(function, *argument_types)


def _define_operation(functions: list[Any], signature: Any, generate_code: Callable[..., Any]) -> None:
    """Numba converts scalars and other lanes to the arguments of `signature`."""
    for function in functions:
        register = register_operation(function, lambda *_: signature, *signature.args)
        register(lambda _context, builder, _signature, args: generate_code(builder, *args))


def get_float_type(*value_types: Any) -> Any:
    """The type of their sum."""
    if DOUBLE_LANES in value_types:
        return DOUBLE_LANES
    return FLOAT_LANES if any(isinstance(value_type, LaneType) for value_type in value_types) else types.float64


def _define_arithmetic(functions: list[Any], instruction: str, argument_count: int = 2) -> None:
    def infer_signature(*arguments: Any) -> Any:
        result = get_float_type(*arguments)
        return result(*[result] * argument_count)

    def generate_code(_context: Any, builder: Any, signature: Any, args: Any) -> Any:
        # LLVM drops a covariance's products with zero only if it may ignore NaN, so test for that after a store.
        flags = ["nnan"] if signature.return_type == DOUBLE_LANES and instruction == "fmul" else []
        return getattr(builder, instruction)(*args, flags=flags)

    for function in functions:
        register_operation(function, infer_signature, *[LaneType] * argument_count)(generate_code)


def _call_llvm(name: str, suffix: str = "") -> Callable[..., Any]:
    def generate_code(builder: Any, *args: Any) -> Any:
        function_type = ir.FunctionType(_FLOATS, [argument.type for argument in args])
        full_name = f"llvm.{name}.v{LANE_COUNT}f32{suffix}"
        return builder.call(cgutils.get_or_insert_function(builder.module, function_type, full_name), args)

    return generate_code


def _compare(symbol: str) -> Callable[..., Any]:
    return lambda builder, a, b: builder.fcmp_ordered(symbol, a, b)


_UNARY, _BINARY = FLOAT_LANES(FLOAT_LANES), FLOAT_LANES(FLOAT_LANES, FLOAT_LANES)
_COMPARISON, _LOGICAL = MASK_LANES(FLOAT_LANES, FLOAT_LANES), MASK_LANES(MASK_LANES, MASK_LANES)
_define_arithmetic([operator.add, operator.iadd], "fadd")
_define_arithmetic([operator.sub, operator.isub], "fsub")
_define_arithmetic([operator.mul, operator.imul], "fmul")
_define_arithmetic([operator.truediv], "fdiv")
_define_arithmetic([operator.neg], "fneg", argument_count=1)
_define_operation([min], _BINARY, lambda builder, a, b: builder.select(builder.fcmp_ordered("<", b, a), b, a))
_define_operation([max], _BINARY, lambda builder, a, b: builder.select(builder.fcmp_ordered(">", b, a), b, a))
_define_operation([math.copysign], _BINARY, _call_llvm("copysign"))
_define_operation([operator.pow], FLOAT_LANES(FLOAT_LANES, types.int32), _call_llvm("powi", ".i32"))
_define_operation([abs], _UNARY, _call_llvm("fabs"))
_define_operation([math.sqrt], _UNARY, _call_llvm("sqrt"))
for _name, _symbol in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}.items():
    _define_operation([getattr(operator, _name)], _COMPARISON, _compare(_symbol))  # exact for integers below 2^24
_define_operation([operator.and_, operator.iand], _LOGICAL, ir.IRBuilder.and_)
_define_operation([operator.or_, operator.ior], _LOGICAL, ir.IRBuilder.or_)
_define_operation([operator.invert], MASK_LANES(MASK_LANES), ir.IRBuilder.not_)


def _infer_lane_signature(lanes: Any, _index: Any) -> Any:
    return lanes.element(lanes, types.intp) if isinstance(lanes, LaneType) else None


@register_operation(operator.getitem, _infer_lane_signature, LaneType, types.Integer)
def _extract_lane(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
    return builder.extract_element(*args)


def _convert_to(result: Any) -> Any:
    """The definition of an intrinsic that only casts its argument."""
    return result(result), lambda _context, _builder, _signature, args: args[0]


@intrinsic
def to_float(_typing: Any, value: Any) -> Any:
    """A number or a bool as a float64, and lanes as lanes of float32. `float` would leave a float32 as it is."""
    return _convert_to(FLOAT_LANES if isinstance(value, LaneType) else types.float64)


@intrinsic
def to_double(_typing: Any, value: Any) -> Any:
    """A number or lanes as float64, for terms that nearly cancel."""
    return _convert_to(DOUBLE_LANES if isinstance(value, LaneType) else types.float64)


@intrinsic
def to_index(_typing: Any, value: Any) -> Any:
    """A number or lanes as integers, rounded towards zero."""
    return _convert_to(INT_LANES if isinstance(value, LaneType) else types.int64)


@intrinsic
def to_lanes(_typing: Any, _value: Any) -> Any:
    """A number in every lane."""
    return _convert_to(FLOAT_LANES)


def _select_values(context: Any, builder: Any, mask: Any, value_type: Any, a: Any, b: Any) -> Any:
    if not isinstance(value_type, types.BaseTuple):
        return builder.select(mask, a, b)
    items = zip(value_type, cgutils.unpack_tuple(builder, a), cgutils.unpack_tuple(builder, b), strict=True)
    return context.make_tuple(builder, value_type, [_select_values(context, builder, mask, *item) for item in items])


@intrinsic
def where(_typing: Any, condition: Any, if_true: Any, if_false: Any) -> Any:
    """`if_true if condition else if_false` in each lane, for floats or equal tuples of them. Both are evaluated."""
    is_tuple, number = isinstance(if_true, types.BaseTuple), get_float_type(condition, if_true, if_false)
    result = if_true if is_tuple else number

    def generate_code(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return _select_values(context, builder, args[0], result, args[1], args[2])

    return result(types.boolean if number == types.float64 else MASK_LANES, result, result), generate_code


@intrinsic
def is_any(_typing: Any, condition: Any) -> Any:
    """Whether a condition holds in at least one lane. A bool stays as it is."""

    def generate_code(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        bits = builder.bitcast(args[0], ir.IntType(LANE_COUNT)) if condition == MASK_LANES else args[0]
        return builder.icmp_unsigned("!=", bits, bits.type(0))

    return types.boolean(condition), generate_code


@intrinsic
def is_bit_clear(_typing: Any, bits: Any, _position: Any) -> Any:
    """Of an int64, or of lanes of them."""
    has_lanes = bits == LONG_LANES

    def generate_code(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        bit = builder.shl(args[1].type(1), args[1])
        masked = builder.and_(args[0], broadcast_value(builder, bit) if has_lanes else bit)
        return builder.icmp_unsigned("==", masked, masked.type(None))

    return MASK_LANES(bits, types.int64) if has_lanes else types.boolean(types.int64, types.int64), generate_code

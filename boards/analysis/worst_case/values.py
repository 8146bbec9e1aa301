"""Unsigned integers of which only some bits are known, and arithmetic on them.

A value is an int, or a tuple (known ones, mask of unknown bits, origin). The origin is INPUT if
the value depends on the program's input. Otherwise it numbers the join of two paths that first made
it unknown, and keeping those paths apart would make it known. An operation takes the lowest origin.
"""

import sys
from collections.abc import Callable, Iterator
from functools import cache

type Unknown = tuple[int, int, int]
type Value = int | Unknown
type Operator = Callable[[Value, Value], Value]

INPUT, NO_ORIGIN = 0, sys.maxsize
UNKNOWN_FLAG: Unknown = 0, 1, INPUT


def unpack_value(value: Value) -> Unknown:
    return (value, 0, NO_ORIGIN) if isinstance(value, int) else value


def make_value(bits: int, unknown: int, origin: int) -> Value:
    return (bits & ~unknown, unknown, origin) if unknown else bits


def join_values(a: Value, b: Value, new_origin: int) -> Value:
    """Return a value that covers both. It has `new_origin` if both are known, and differ."""
    (a_bits, a_unknown, a_origin), (b_bits, b_unknown, b_origin) = unpack_value(a), unpack_value(b)
    unknown = a_unknown | b_unknown | a_bits ^ b_bits
    return make_value(a_bits, unknown, min(a_origin, b_origin, new_origin))


def restrict_value(value: Unknown, low: int, high: int) -> Value:
    """Return `value` with the leading bits that follow from `low <= value <= high`."""
    bits, unknown, origin = value
    low, high = max(low, bits), min(high, bits | unknown)
    varying = (1 << (low ^ high).bit_length()) - 1
    return make_value(bits & varying | low & ~varying, unknown & varying, origin)


def enumerate_value(value: Value) -> Iterator[int]:
    bits, unknown, _ = unpack_value(value)
    subset = unknown
    while subset:
        yield bits | subset
        subset = subset - 1 & unknown
    yield bits


def copy_value(a: Value, _: Value) -> Value:
    return a


def _define_operator(
    compute: Callable[[int, int], int], propagate: Callable[[int, int, int, int], tuple[int, int]]
) -> Operator:
    """`propagate` maps each operand's ones and unknown bits to those of the result."""

    def apply_operator(a: Value, b: Value) -> Value:
        if isinstance(a, int):
            if isinstance(b, int):
                return compute(a, b)
            (bits, unknown), origin = propagate(a, 0, b[0], b[1]), b[2]
        elif isinstance(b, int):
            (bits, unknown), origin = propagate(a[0], a[1], b, 0), a[2]
        else:
            bits, unknown = propagate(a[0], a[1], b[0], b[1])
            origin = a[2] if a[2] < b[2] else b[2]
        return (bits & ~unknown, unknown, origin) if unknown else bits

    return apply_operator


def _define_comparison(shift: int, flip: int) -> Operator:
    """Return the operator for `(a ^ flip) << shift < b ^ (flip << shift)`."""

    def propagate(a: int, a_unknown: int, b: int, b_unknown: int) -> tuple[int, int]:
        a, b = (a ^ flip) & ~a_unknown, (b ^ flip << shift) & ~b_unknown
        if (a | a_unknown) << shift < b:
            return 1, 0
        return 0, int(a << shift < b | b_unknown)

    return _define_operator(lambda a, b: int((a ^ flip) << shift < b ^ flip << shift), propagate)


and_bits = _define_operator(
    int.__and__, lambda a, am, b, bm: (a & b, (a | am) & (b | bm) & ~(a & b))
)
or_bits = _define_operator(int.__or__, lambda a, am, b, bm: (a | b, (am | bm) & ~(a | b)))
xor_bits = _define_operator(int.__xor__, lambda a, am, b, bm: (a ^ b, am | bm))
is_equal = _define_operator(
    lambda a, b: int(a == b), lambda a, am, b, bm: (0, int(not (a ^ b) & ~(am | bm)))
)
is_less = _define_comparison(0, 0)
# Whether a - b - borrow is negative, where the second operand is `append_bit(b, borrow)`.
needs_borrow = _define_comparison(1, 0)
append_bit = _define_operator(
    lambda a, b: a << 1 | b, lambda a, am, b, bm: (a << 1 | b, am << 1 | bm)
)
join_bytes = _define_operator(
    lambda a, b: a << 8 | b, lambda a, am, b, bm: (a << 8 | b, am << 8 | bm)
)
extract_bit = _define_operator(
    lambda a, b: a >> b & 1, lambda a, am, b, _: (a >> b & 1, am >> b & 1)
)


class Arithmetic:
    """The operators whose results depend on the operands' width."""

    def __init__(self, width: int) -> None:
        self.mask = mask = (1 << width) - 1
        self.unknown: Unknown = 0, mask, INPUT
        sign = 1 << width - 1

        def to_signed(a: int) -> int:
            return (a ^ sign) - sign

        def add(a: int, a_unknown: int, b: int, b_unknown: int) -> tuple[int, int]:
            carries = (a + b) ^ (a + b + a_unknown + b_unknown)
            return a + b & mask, (carries | a_unknown | b_unknown) & mask

        def subtract(a: int, a_unknown: int, b: int, b_unknown: int) -> tuple[int, int]:
            borrows = (a - b + a_unknown) ^ (a - b - b_unknown)
            return a - b & mask, (borrows | a_unknown | b_unknown) & mask

        def multiply(a: int, a_unknown: int, b: int, b_unknown: int) -> tuple[int, int]:
            return 0, (1 << ((a | a_unknown) * (b | b_unknown)).bit_length()) - 1 & mask

        def define_shift(shift: Callable[[int, int], int]) -> Operator:
            return _define_operator(
                shift, lambda a, am, b, bm: (0, mask) if bm else (shift(a, b), shift(am, b))
            )

        def define_opaque(compute: Callable[[int, int], int], max_result: int = mask) -> Operator:
            return _define_operator(lambda a, b: compute(a, b) & mask, lambda *_: (0, max_result))

        self.add = _define_operator(lambda a, b: a + b & mask, add)
        self.subtract = _define_operator(lambda a, b: a - b & mask, subtract)
        self.multiply = _define_operator(lambda a, b: a * b & mask, multiply)
        self.shift_left = define_shift(lambda a, b: a << min(b, width) & mask)
        self.shift_right = _define_operator(
            int.__rshift__,
            lambda a, am, b, bm: (0, (1 << (a | am).bit_length()) - 1) if bm else (a >> b, am >> b),
        )
        self.shift_right_signed = define_shift(lambda a, b: to_signed(a) >> b & mask)
        self.is_less_signed = _define_comparison(0, sign)
        self.needs_borrow_signed = _define_comparison(1, sign)
        self.multiply_high = define_opaque(lambda a, b: a * b >> width)
        self.count_leading_zeros = define_opaque(lambda a, _: width - a.bit_length(), 2 * width - 1)
        # The result for a divisor of 0 differs between CPUs.
        divide = define_opaque(int.__floordiv__)
        self.divide: Operator = lambda a, b: self.unknown if b == 0 else divide(a, b)


get_arithmetic = cache(Arithmetic)

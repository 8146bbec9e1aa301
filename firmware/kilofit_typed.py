# Installed by kilofit, which replaces this file at each flash.
"""Parsing typed rows into the same float32 bit patterns as the host."""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from array import array

FLOAT_SIGN = 0x80000000
FLOAT_INFINITY = 0x7F800000
FLOAT_NAN = 0x7FC00000
MISSING_TOKENS = (b"", b"?", b"na", b"nan")
MAX_NUMBER_LENGTH = 255
UNQUOTED, IN_QUOTES, AFTER_QUOTE = range(3)


def divide_rounded(numerator: int, denominator: int) -> int:
    """Return the quotient, rounded to the nearest integer with ties to even."""
    quotient, remainder = divmod(numerator, denominator)
    return quotient + (2 * remainder + (quotient & 1) > denominator)


def convert_decimal(digits: int, power: int) -> int:
    """Return the float32 bits of digits * 10**power, rounded to a double first as on the host.

    Uses integer arithmetic, because a board's float() is not always correctly rounded.
    """
    if digits == 0 or power < -60:
        return 0
    if power > 40:
        return FLOAT_INFINITY
    numerator, denominator = digits * 10 ** max(power, 0), 10 ** max(-power, 0)
    exponent = len(bin(numerator)) - len(bin(denominator))
    if numerator << max(-exponent, 0) < denominator << max(exponent, 0):
        exponent -= 1
    double = divide_rounded(
        numerator << max(52 - exponent, 0), denominator << max(exponent - 52, 0)
    )
    subnormal_shift = max(-126 - exponent, 0)
    # The implicit leading 1 and any rounding carry add to the exponent field.
    mantissa = divide_rounded(double, 1 << 29 + subnormal_shift)
    return min((exponent + subnormal_shift + 126 << 23) + mantissa, FLOAT_INFINITY)


def split_sign(text: bytes) -> "tuple[bool, bytes]":
    return text[:1] == b"-", text[1:] if text[:1] in (b"+", b"-") else text


def parse_number(text: bytes) -> "int | None":
    """Return the float32 bits of the lower-case `text`, or None if it is not a number."""
    if text in MISSING_TOKENS:
        return FLOAT_NAN
    if len(text) > MAX_NUMBER_LENGTH:
        return None
    negative, text = split_sign(text)
    sign = FLOAT_SIGN if negative else 0
    if text == b"inf":
        return sign | FLOAT_INFINITY
    mantissa, *exponent = text.split(b"e", 1)
    integer_part, *fraction = mantissa.split(b".", 1)
    digits = integer_part + b"".join(fraction)
    exponent_negative, exponent_digits = split_sign(exponent[0] if exponent else b"0")
    if not (digits.isdigit() and exponent_digits.isdigit()):
        return None
    significant = digits.lstrip(b"0")
    power = -int(exponent_digits) if exponent_negative else int(exponent_digits)
    power -= len(digits) - len(integer_part)
    rounded_digits = int(b"0" + significant[:9]) + (significant[9:10] >= b"5")
    return sign | convert_decimal(rounded_digits, power + len(significant[9:]))


def normalize_name(name: bytes) -> bytes:
    return b" ".join(name.lower().split())


def parse_category(text: bytes, names: "tuple[str, ...]") -> "int | None":
    """Return the float32 bits of the index (-1 if missing), or None if unknown or ambiguous."""
    indices = [i for i, name in enumerate(names) if normalize_name(name.encode()) == text]
    if len(indices) == 1:
        return convert_decimal(indices[0], 0)
    return FLOAT_SIGN | convert_decimal(1, 0) if not indices and text in MISSING_TOKENS else None


class TypedRowParser:
    """Parses a line into `row`. It buffers one value at a time, so a line can have any length."""

    def __init__(self, row: "array[int]", categories: "dict[int, tuple[str, ...]]") -> None:
        self.row = row
        self.categories = categories
        self.value_count = 0
        self.error = ""
        self.start_value()

    def start_value(self) -> None:
        self.text = bytearray()
        self.quoting = UNQUOTED
        self.space_pending = False
        self.category_names = self.categories.get(self.value_count, ())
        # Text of this length is too long to be a number or a category.
        self.max_text_length = (
            max([MAX_NUMBER_LENGTH] + [len(name.encode()) for name in self.category_names]) + 1
        )

    def end_value(self) -> None:
        if self.value_count < len(self.row) and not self.error:
            text = bytes(self.text).lower()
            names = self.category_names
            bits = parse_category(text, names) if names else parse_number(text)
            if bits is None:
                kind = "known category" if names else "number"
                self.error = "value %d is not a %s" % (self.value_count + 1, kind)
            else:
                self.row[self.value_count] = bits
        self.value_count += 1
        self.start_value()

    def receive_byte(self, byte: int) -> None:
        is_quote = byte == 34
        if is_quote and self.quoting == IN_QUOTES:
            self.quoting = AFTER_QUOTE
            return
        if is_quote and self.quoting == UNQUOTED and not self.text:
            self.quoting = IN_QUOTES
            return
        if self.quoting == AFTER_QUOTE:
            self.quoting = IN_QUOTES if is_quote else UNQUOTED

        if self.quoting == UNQUOTED and byte in b",\t":
            self.end_value()
        elif byte in b" \t":
            self.space_pending = len(self.text) > 0
        elif len(self.text) < self.max_text_length:
            if self.space_pending:
                self.text.append(32)
            self.space_pending = False
            self.text.append(byte)

    def is_end_marker(self) -> bool:
        """Return whether the line so far is the word that finishes a recording."""
        return self.value_count == 0 and bytes(self.text).lower() == b"end"

    def end_row(self) -> str:
        """End the line. Returns an error message, or "" if the row is valid."""
        if self.value_count != len(self.row) or self.text:
            self.end_value()
        if self.value_count != len(self.row):
            return "expected %d values with commas between, got %d" % (
                len(self.row),
                self.value_count,
            )
        return self.error

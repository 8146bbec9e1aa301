"""The semantics of Thumb instructions, for Armv6-M to Armv8-M, from capstone's disassembly."""

import re
from dataclasses import dataclass
from typing import Any

import capstone
from capstone import arm_const

from ...image import Image
from ..cycles import get_cpu
from ..instruction import Flow
from .lifter import Label, Lifter, Relation, Step
from .memory import Memory, NoBoundError
from .values import (
    Value,
    and_bits,
    append_bit,
    extract_bit,
    get_arithmetic,
    is_equal,
    is_less,
    needs_borrow,
    or_bits,
    xor_bits,
)

# _LESS is N != V. Only an addition or a subtraction makes it known.
_SP, _LR, _PC, _ZERO, _CARRY, _NEGATIVE, _LESS = range(13, 20)
# The conditions HI and GT, which a comparison can decide although it leaves two flags unknown.
_HIGHER, _GREATER = 20, 21
_REGISTERS = {f"r{index}": index for index in range(13)}
_REGISTERS |= {"sb": 9, "sl": 10, "fp": 11, "ip": 12, "sp": _SP, "lr": _LR, "pc": _PC}
_WORD = get_arithmetic(32)
_SHIFTS = {"lsl": _WORD.shift_left, "lsr": _WORD.shift_right, "asr": _WORD.shift_right_signed}
_OPERATORS = {
    **{"and": and_bits, "tst": and_bits, "bic": and_bits, "orr": or_bits, "orn": or_bits},
    **{"eor": xor_bits, "teq": xor_bits, "mul": _WORD.multiply, "udiv": _WORD.divide},
}
_ADDITIONS = "add", "addw", "adc", "cmn", "sub", "subw", "sbc", "cmp", "rsb"
_RELATIONS = {
    arm_const.ARM_CC_EQ: Relation("==", False),
    arm_const.ARM_CC_NE: Relation("==", True),
    arm_const.ARM_CC_LO: Relation("<", False),
    arm_const.ARM_CC_HS: Relation("<", True),
    arm_const.ARM_CC_HI: Relation(">", False),
    arm_const.ARM_CC_LS: Relation(">", True),
}
_FLAG_SETTERS = "cmp", "cmn", "tst", "teq"
# Other instructions that touch only the registers that they name. Their results are left unknown.
_OPAQUE_PATTERN = re.compile(
    r"[su]?m(l[as]|u[alsx])\w*|[su]sat\w*|sdiv|r(or|rx|bit|ev\w*)|pkh..|[su]xt\w+"
)


@dataclass(frozen=True)
class _ZeroTest:
    """The label of the second instruction of `_decode_zero_test`, whose result is the carry."""

    following: int
    destination: int
    result: int


def _decode_zero_test(code: bytes) -> int | None:
    """Return the destination of Armv6-M's `x == 0` or `x != 0`, whose operands cancel."""
    second, first = divmod(int.from_bytes(code, "little"), 1 << 16)
    temporary, x, destination, operand = first & 7, first >> 3 & 7, second & 7, second >> 3 & 7
    # rsbs temporary, x, #0 and adcs; or subs temporary, x, #1 and sbcs x, temporary.
    match first & 0xFFC0, second & 0xFFC0:
        case 0x4240, 0x4140 if temporary != x and {destination, operand} == {temporary, x}:
            return destination
        case 0x1E40, 0x4180 if temporary != x and (destination, operand) == (x, temporary):
            return destination
    return None


class ThumbLifter(Lifter):
    """A label within an IT block is (the IT's address, an index, whether its condition holds).

    Branchless code selects an address with the carry, so an adc or an sbc forks like a branch. Each
    side has the label (its address, 0, the carry).
    """

    width = 32
    stack_pointer = _SP
    flags = _ZERO, _CARRY, _NEGATIVE, _LESS, _HIGHER, _GREATER

    def __init__(self, image: Image, memory: Memory) -> None:
        super().__init__(image, memory)
        self._cpu = get_cpu(image.board.cpu)
        self._pc_value = 0

    def prepare_call(
        self,
        registers: list[Value],
        cells: dict[int, Value],
        arguments: list[int],
        return_address: int,
    ) -> None:
        registers[: len(arguments)], registers[_LR] = arguments, return_address | 1

    def _disassemble_instructions(self, address: int) -> list[Any]:
        """Return the instruction at `address` and, if it is an IT, those of its block."""
        offset = address - self.memory.flash_start
        code = self.memory.flash[offset : offset + 18]
        mask = code[0] & 15 if code[1:2] == b"\xbf" else 0
        count = 6 - (mask & -mask).bit_length() if mask else 1
        disassembler = capstone.Cs(capstone.CS_ARCH_ARM, capstone.CS_MODE_THUMB)
        disassembler.detail = True
        instructions = list(disassembler.disasm(code, address, count))
        if len(instructions) < count:
            raise NoBoundError(f"the instruction at {address:#x} is not supported")
        return instructions

    def translate_instruction(self, label: Label, step: Step) -> None:
        if isinstance(label, _ZeroTest):
            self.emit_copy(self.get_constant(label.result), label.destination)
            self.emit_unknown(*self.flags)
            step.successors = [(label.following, 1)]
            return
        address, index, holds = label if isinstance(label, tuple) else (label, 0, True)
        assert isinstance(address, int)
        instructions = self._disassemble_instructions(address)
        if isinstance(label, int) and instructions[0].insn_name() in ("adc", "sbc"):
            step.condition = _CARRY
            step.successors = [((address, 0, carry), 0) for carry in (False, True)]
            return
        instruction, is_conditional = instructions[index], len(instructions) > 1
        if isinstance(label, tuple) and not index:
            self.emit_copy(self.get_constant(int(holds)), _CARRY)
        offset = instruction.address - self.memory.flash_start
        decoded = self._cpu.decode_instruction(self._cpu.timing, self.memory.flash, offset)
        following, cycles = instruction.address + decoded.size, decoded.cycles
        step.successors = [(following, cycles)]
        first_condition = instructions[1].cc if is_conditional else 0
        # An instruction whose condition fails is counted with its full cycles.
        is_executed = not index or (instruction.cc == first_condition) == holds
        if is_executed and (index or not is_conditional):
            self._translate_executed(instruction, decoded.flow, decoded.target_offset, step)
        code = self.memory.flash[offset : offset + 4]
        if not is_conditional and (destination := _decode_zero_test(code)) is not None:
            step.condition = _CARRY
            step.successors = [(_ZeroTest(following + 2, destination, c), cycles) for c in (0, 1)]
        if index < len(instructions) - 1:
            step.successors = [((address, index + 1, holds), cycles)]
            if not index or any(to in self.flags for to, *_ in step.operations):
                step.condition = self._emit_condition(first_condition)
                step.successors = [((address, index + 1, h), cycles) for h in (False, True)]

    def _translate_executed(
        self, instruction: Any, flow: Flow, distance: int | None, step: Step
    ) -> None:
        ((following, cycles),), name = step.successors, instruction.insn_name()
        assert isinstance(following, int)
        name = "mov" if name == "movs" else name
        self._pc_value = instruction.address + 4
        operands = re.findall(r"[^\s,\[\]{}!#]+", instruction.op_str)
        if distance is not None:
            target = instruction.address + distance
            if flow is Flow.BRANCH:
                self._translate_branch(instruction, operands, step)
                step.successors.append((target, cycles + self._cpu.timing.refill_cycles))
            elif flow is Flow.CALL:
                self.emit_copy(self.get_constant(following | 1), _LR)
                self.set_call(target, following, cycles)
            else:
                step.successors = [(target, cycles)]
            return
        if name == "bx":
            self.emit_copy(self._parse_operand(operands[0]), _PC)
        elif name in ("tbb", "tbh"):
            entry = self.emit_load(self._emit_sum(operands), 1 if name == "tbb" else 2)
            doubled = self.emit_immediate(append_bit, entry, 0)
            self.emit_immediate(_WORD.add, doubled, self._pc_value, _PC)
        elif re.fullmatch(r"push|pop|(ld|st)m(db)?", name):
            self._translate_multiple_transfer(name, operands, "!" in instruction.op_str)
        elif match := re.fullmatch(r"(ldr|str)(s?)([bhd]?)", name):
            self._translate_transfer(match, operands, instruction.op_str)
        elif name not in ("nop", "hint"):
            # capstone's update_flags is also set for an adc, which only reads them.
            sets_flags = name in _FLAG_SETTERS or instruction.mnemonic[len(name) :].startswith("s")
            self._translate_operation(name, operands, sets_flags)
        if flow is not Flow.NEXT:
            step.successors = []
            step.indirect_target = self.emit_immediate(and_bits, _PC, _WORD.mask - 1), cycles

    def _translate_branch(self, instruction: Any, operands: list[str], step: Step) -> None:
        if instruction.mnemonic.startswith("cb"):
            is_zero = self.emit_immediate(is_equal, _REGISTERS[operands[0]], 0)
            step.condition = self.emit_immediate(
                xor_bits, is_zero, int("n" in instruction.mnemonic)
            )
            return
        step.condition = self._emit_condition(instruction.cc)
        step.relation = _RELATIONS.get(instruction.cc)

    def _emit_condition(self, code: int) -> int:
        """`code` is capstone's: EQ, NE, HS, LO and so on, from 1. Each second one is a negation."""
        kind, is_negated = divmod(code - 1, 2)
        overflow = self.emit_operation(xor_bits, _LESS, _NEGATIVE)
        not_less, always = self.emit_immediate(xor_bits, _LESS, 1), self.get_constant(1)
        result = (_ZERO, _CARRY, _NEGATIVE, overflow, _HIGHER, not_less, _GREATER, always)[kind]
        return self.emit_immediate(xor_bits, result, is_negated)

    def _parse_operand(self, text: str) -> int:
        if text == "pc":
            return self.get_constant(self._pc_value)
        if text in _REGISTERS:
            return _REGISTERS[text]
        return self.get_constant(int(text, 0) & _WORD.mask)

    def _emit_operands(self, operands: list[str]) -> list[int]:
        """Return a register for each operand, with any shift applied to the last one."""
        if len(operands) > 2 and operands[-2] in (*_SHIFTS, "ror"):
            *registers, last = map(self._parse_operand, operands[:-2])
            if operands[-2] == "ror":
                return [*registers, self.get_constant(_WORD.unknown)]
            shift = _SHIFTS[operands[-2]]
            return [*registers, self.emit_operation(shift, last, self._parse_operand(operands[-1]))]
        if operands[-1] == "rrx":
            return [*map(self._parse_operand, operands[:-2]), self.get_constant(_WORD.unknown)]
        return list(map(self._parse_operand, operands))

    def _emit_sum(self, operands: list[str]) -> int:
        base, *offsets = self._emit_operands(operands)
        return self.emit_operation(_WORD.add, base, *offsets) if offsets else self.emit_copy(base)

    def _translate_transfer(self, match: re.Match[str], operands: list[str], text: str) -> None:
        count, size = 2 if match[3] == "d" else 1, {"b": 1, "h": 2}.get(match[3], 4)
        base, is_post_indexed = operands[count], "]," in text
        self._pc_value &= ~3
        moved = self._emit_sum(operands[count:])
        start = self.emit_copy(_REGISTERS[base]) if is_post_indexed else moved
        self._emit_transfers(match[1] == "ldr", operands[:count], start, size, bool(match[2]))
        if is_post_indexed or "!" in text:
            self.emit_copy(moved, _REGISTERS[base])

    def _translate_multiple_transfer(self, name: str, operands: list[str], updates: bool) -> None:
        is_stack = name in ("push", "pop")
        base, *names = ["sp", *operands] if is_stack else operands
        is_descending = name in ("push", "ldmdb", "stmdb")
        operator = _WORD.subtract if is_descending else _WORD.add
        moved = self.emit_immediate(operator, _REGISTERS[base], 4 * len(names))
        start = moved if is_descending else self.emit_copy(_REGISTERS[base])
        self._emit_transfers(name.startswith(("pop", "ld")), names, start, 4, False)
        if is_stack or updates:
            self.emit_copy(moved, _REGISTERS[base])

    def _emit_transfers(
        self, is_load: bool, names: list[str], start: int, size: int, is_signed: bool
    ) -> None:
        for index, name in enumerate(names):
            address = self.emit_immediate(_WORD.add, start, 4 * index) if index else start
            if not is_load:
                self.emit_store(address, _REGISTERS[name], size)
                continue
            value = self.emit_load(address, size)
            value = self.emit_sign_extension(value, 8 * size) if is_signed else value
            self.emit_copy(value, _REGISTERS[name])

    def _translate_operation(self, name: str, operands: list[str], sets_flags: bool) -> None:
        if name == "adr":
            name, operands = "add", [operands[0], "pc", operands[1]]
        if name in _ADDITIONS and operands[1] == "pc" and len(operands) == 3:
            self._pc_value &= ~3
        registers = self._emit_operands(operands)
        if name in _ADDITIONS:
            result = self._emit_addition(name, registers[-2], registers[-1], sets_flags)
            if name == "cmp":
                self._step.compared = registers[-2], registers[-1]
        else:
            result = self._emit_result(name, operands, registers)
            if sets_flags:
                # A shift or an immediate may set the carry, and otherwise it keeps its value.
                is_plain = name in ("mov", "mul", *_OPERATORS) and len(operands) == 2
                if not is_plain or (operands[1] not in _REGISTERS and int(operands[1], 0) > 255):
                    self._emit_shift_carry(name, operands, registers)
                self.emit_unknown(_LESS, _HIGHER, _GREATER)
                self.emit_immediate(is_equal, result, 0, _ZERO)
        if sets_flags:
            self.emit_immediate(extract_bit, result, 31, _NEGATIVE)
        if name not in _FLAG_SETTERS:
            self.emit_copy(result, _REGISTERS[operands[0]])

    def _emit_shift_carry(self, name: str, operands: list[str], registers: list[int]) -> None:
        if name in _SHIFTS and operands[-1] not in _REGISTERS and (count := int(operands[-1], 0)):
            bit = 32 - count if name == "lsl" else count - 1
            self.emit_immediate(extract_bit, registers[-2], bit, _CARRY)
        else:
            self.emit_unknown(_CARRY)

    def _emit_addition(self, name: str, a: int, b: int, sets_flags: bool) -> int:
        """Emit it as a - b - borrow. For an addition, b and the carry are complemented."""
        is_sum, uses_carry = name in ("add", "addw", "adc", "cmn"), name in ("adc", "sbc")
        if name == "rsb":
            a, b = b, a
        elif a == b and not is_sum:
            a = b = self.get_constant(0)
        result = self.emit_operation(_WORD.add if is_sum else _WORD.subtract, a, b)
        if a == b and is_sum:
            result = self.emit_immediate(_WORD.shift_left, a, 1)
        borrow = self.get_constant(int(is_sum))
        if uses_carry:
            borrow = self.emit_immediate(xor_bits, _CARRY, 1)
            operator, bit = (_WORD.add, _CARRY) if is_sum else (_WORD.subtract, borrow)
            result = self.emit_operation(operator, result, bit)
        if sets_flags:
            pair = (result, self.get_constant(0)) if is_sum or uses_carry else (a, b)
            self.emit_operation(is_equal, *pair, _ZERO)
            self.emit_operation(is_less, b, a, _HIGHER)
            self.emit_operation(_WORD.is_less_signed, b, a, _GREATER)
            b = self.emit_immediate(xor_bits, b, _WORD.mask) if is_sum else b
            subtrahend = self.emit_operation(append_bit, b, borrow)
            self.emit_operation(_WORD.needs_borrow_signed, a, subtrahend, _LESS)
            self.emit_immediate(
                xor_bits, self.emit_operation(needs_borrow, a, subtrahend), 1, _CARRY
            )
            if is_sum or uses_carry:
                not_zero, not_less = (self.emit_immediate(xor_bits, f, 1) for f in (_ZERO, _LESS))
                self.emit_operation(and_bits, _CARRY, not_zero, _HIGHER)
                self.emit_operation(and_bits, not_less, not_zero, _GREATER)
        return result

    def _emit_result(self, name: str, operands: list[str], registers: list[int]) -> int:
        a, b = registers[-2:]
        if name in ("mvn", "bic", "orn"):
            b = self.emit_immediate(xor_bits, b, _WORD.mask)
        if name in _OPERATORS:
            return self.emit_operation(_OPERATORS[name], a, b)
        if name in _SHIFTS:
            return self.emit_operation(_SHIFTS[name], a, self.emit_immediate(and_bits, b, 0xFF))
        match name:
            case "mov" | "movw" | "mvn":
                return b
            case "movt":
                high = self.emit_immediate(_WORD.shift_left, b, 16)
                return self.emit_operation(or_bits, high, self.emit_immediate(and_bits, a, 0xFFFF))
            case "clz":
                return self.emit_operation(_WORD.count_leading_zeros, b, b)
            case "mla" | "mls":
                product = self.emit_operation(_WORD.multiply, registers[1], a)
                return self.emit_operation(
                    _WORD.add if name == "mla" else _WORD.subtract, b, product
                )
            case "uxtb" | "uxth" | "sxtb" | "sxth" | "uxtab" | "uxtah" | "sxtab" | "sxtah":
                field = self._emit_field(b, 0, 8 if name[-1] == "b" else 16, name[0] == "s")
                return self.emit_operation(_WORD.add, a, field) if "a" in name else field
            case "ubfx" | "sbfx":
                low, bit_count = (int(text, 0) for text in operands[2:])
                return self._emit_field(registers[1], low, bit_count, name == "sbfx")
            case "bfi" | "bfc":
                low, bit_count = (int(text, 0) for text in operands[-2:])
                source = registers[1] if name == "bfi" else self.get_constant(0)
                field = self._emit_field(source, 0, bit_count, False)
                kept_bits = _WORD.mask ^ (1 << bit_count) - 1 << low
                kept = self.emit_immediate(and_bits, registers[0], kept_bits)
                shifted = self.emit_immediate(_WORD.shift_left, field, low)
                return self.emit_operation(or_bits, kept, shifted)
        if not _OPAQUE_PATTERN.fullmatch(name):
            raise NoBoundError(f"the instruction {name} is not supported")
        if re.match(r"[su]m(ull|l[as]l)", name):  # a 64-bit result
            self.emit_unknown(registers[1])
        return self.get_constant(_WORD.unknown)

    def _emit_field(self, source: int, low: int, bit_count: int, is_signed: bool) -> int:
        shifted = self.emit_immediate(_WORD.shift_right, source, low) if low else source
        if is_signed:
            return self.emit_sign_extension(shifted, bit_count)
        return self.emit_immediate(and_bits, shifted, (1 << bit_count) - 1)

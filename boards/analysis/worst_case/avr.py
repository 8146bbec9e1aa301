"""The semantics and cycles of the instructions that avr-gcc emits for megaAVR and tinyAVR."""

from ..instruction import sign_extend
from .lifter import Label, Lifter, Relation, Step
from .memory import NoBoundError
from .values import (
    Value,
    and_bits,
    append_bit,
    extract_bit,
    get_arithmetic,
    is_equal,
    is_less,
    join_bytes,
    needs_borrow,
    or_bits,
    xor_bits,
)

_X, _Y, _Z = 26, 28, 30
# In the order of their bits in SREG. Only a subtraction makes V or S known.
_CARRY, _ZERO, _NEGATIVE, _OVERFLOW, _SIGN, _HALF_CARRY, _TRANSFER = range(32, 39)
_STACK_POINTER = 39
_SPL_PORT, _SPH_PORT, _SREG_PORT = 0x3D, 0x3E, 0x3F
# The pointer, and the change to it, by the low four bits of ld and st.
_POINTER_MODES = {1: (_Z, 1), 2: (_Z, -1), 9: (_Y, 1), 10: (_Y, -1)}
_POINTER_MODES |= {12: (_X, 0), 13: (_X, 1), 14: (_X, -1)}
_BYTE, _WORD = get_arithmetic(8), get_arithmetic(16)


class AvrLifter(Lifter):
    width = 8
    stack_pointer = _STACK_POINTER
    flags = _CARRY, _ZERO, _NEGATIVE, _OVERFLOW, _SIGN, _HALF_CARRY

    @property
    def _address_size(self) -> int:
        """The bytes of a return address. A third one costs each call and return a cycle."""
        return 3 if self.board.cpu.startswith("atmega256") else 2

    def get_unknown(self, register: int) -> Value:
        return super().get_unknown(_CARRY if register == _TRANSFER else register)

    def prepare_call(
        self,
        registers: list[Value],
        cells: dict[int, Value],
        arguments: list[int],
        return_address: int,
    ) -> None:
        registers[1] = 0
        for index, argument in enumerate(arguments):
            registers[25 - 2 * index], registers[24 - 2 * index] = divmod(argument, 256)
        top, size = registers[_STACK_POINTER], self._address_size
        assert isinstance(top, int)
        cells.update(enumerate((return_address // 2).to_bytes(size, "big"), top - size + 1))
        registers[_STACK_POINTER] = top - size

    def _read_word(self, address: int) -> int:
        return int.from_bytes(self.memory.flash[address : address + 2], "little")

    def translate_instruction(self, label: Label, step: Step) -> None:
        assert isinstance(label, int)
        opcode = self._read_word(label)
        if not self._translate_control_flow(label, opcode, step):
            cycles = self._translate_transfer(label, opcode) or self._translate_arithmetic(opcode)
            if not cycles:
                raise NoBoundError(f"the instruction {opcode:#06x} is not supported")
            step.successors = [(label + _get_size(opcode), cycles)]

    def _translate_control_flow(self, address: int, opcode: int, step: Step) -> bool:
        d, r = opcode >> 4 & 31, opcode >> 5 & 16 | opcode & 15
        following = address + _get_size(opcode)
        if opcode >> 11 == 0b11110:  # brbs, brbc
            flag, is_negated = _CARRY + (opcode & 7), opcode >> 10 & 1
            step.condition = self.emit_immediate(xor_bits, flag, is_negated)
            step.successors = [(following, 1), (following + 2 * sign_extend(opcode >> 3, 7), 2)]
            if flag in (_CARRY, _ZERO):
                step.relation = Relation("<" if flag == _CARRY else "==", bool(is_negated))
        elif opcode >> 10 in (0b000100, 0b111111):  # cpse, sbrc, sbrs
            if opcode >> 15:
                bit = self.emit_immediate(extract_bit, d, opcode & 7)
                step.condition = self.emit_immediate(is_equal, bit, opcode >> 9 & 1)
            else:
                step.condition = self.emit_operation(is_equal, d, r)
            skipped_size = _get_size(self._read_word(following))
            step.successors = [(following, 1), (following + skipped_size, 1 + skipped_size // 2)]
        elif opcode >> 13 == 0b110 or opcode & 0xFE0C == 0x940C:  # rjmp, rcall, jmp, call
            if opcode >> 13 == 0b110:
                target = following + 2 * sign_extend(opcode, 12)
                cycles, is_call = 2, opcode & 0x1000
            else:
                target = 2 * ((opcode & 1) << 16 | self._read_word(address + 2))
                cycles, is_call = 3, opcode & 2
            step.successors = [(target, cycles)]
            if is_call:
                for byte in (following // 2).to_bytes(self._address_size, "little"):
                    self._emit_push(self.get_constant(byte))
                self.set_call(target, following, cycles + self._address_size - 1)
        elif opcode in (0x9508, 0x9409):  # ret, ijmp
            if opcode == 0x9409:
                target, cycles = self._emit_pair(_Z), 2
            else:
                target, cycles = self._emit_pop(), 2 + self._address_size
                for _ in range(self._address_size - 1):
                    target = self.emit_operation(join_bytes, target, self._emit_pop())
            step.indirect_target = self.emit_immediate(append_bit, target, 0), cycles
        else:
            return False
        return True

    def _translate_transfer(self, address: int, opcode: int) -> int:
        """Return the cycles, or 0 if the instruction is of another kind."""
        d, is_store, mode = opcode >> 4 & 31, opcode & 0x200, opcode & 15
        if opcode >> 8 == 1:  # movw
            for byte in (0, 1):
                self.emit_copy(2 * mode + byte, 2 * (d & 15) + byte)
            return 1
        if opcode >> 12 == 0xB:  # in, out
            self._translate_port_access(opcode >> 5 & 0x30 | mode, d, bool(opcode & 0x800))
            return 1
        if opcode & 0xD000 == 0x8000:  # ldd, std
            offset = opcode >> 8 & 0x20 | opcode >> 7 & 0x18 | opcode & 7
            target = self.emit_immediate(_WORD.add, self._emit_pair(_Y if mode & 8 else _Z), offset)
        elif opcode == 0x95C8 or opcode & 0xFE0E == 0x9004:  # lpm
            pointer = self._emit_pair(_Z)
            value = self.emit_load(pointer, 1, from_ram=False)
            if mode == 5:
                self._emit_split(self.emit_immediate(_WORD.add, pointer, 1), _Z)
            self.emit_copy(value, 0 if opcode == 0x95C8 else d)
            return 3
        elif opcode >> 10 != 0b100100:
            return 0
        elif mode == 15:
            self._emit_push(d) if is_store else self.emit_copy(self._emit_pop(), d)
            return 2
        elif mode == 0:  # lds, sts
            target = self.get_constant(self._read_word(address + 2))
        elif mode in _POINTER_MODES:
            register, change = _POINTER_MODES[mode]
            pointer = self._emit_pair(register)
            moved = self.emit_immediate(_WORD.add, pointer, change & 0xFFFF) if change else pointer
            target = moved if change < 0 else pointer
            if change:
                self._emit_split(moved, register)
        else:
            return 0
        if is_store:
            self.emit_store(target, d, 1)
        else:
            self.emit_copy(self.emit_load(target, 1, from_flash=False), d)
        return 2

    def _translate_port_access(self, port: int, register: int, is_write: bool) -> None:
        if port not in (_SPL_PORT, _SPH_PORT):
            if not is_write:
                self.emit_unknown(register)
            elif port == _SREG_PORT:
                self.emit_unknown(*self.flags, _TRANSFER)
            return
        low = self.emit_immediate(and_bits, _STACK_POINTER, 0xFF)
        high = self.emit_immediate(_WORD.shift_right, _STACK_POINTER, 8)
        self.emit_copy(*(register, low if port == _SPL_PORT else high)[:: 1 if is_write else -1])
        self.emit_operation(join_bytes, high, low, _STACK_POINTER)

    def _translate_arithmetic(self, opcode: int) -> int:
        """Return the cycles, or 0 if the instruction is of another kind."""
        d, r = opcode >> 4 & 31, opcode >> 5 & 16 | opcode & 15
        # An instruction with an immediate operand gets the group of its register form.
        group = {3: 5, 4: 2, 5: 6, 6: 10, 7: 8, 14: 11}.get(opcode >> 12)
        if group:
            d, r = 16 + (d & 15), self.get_constant(opcode >> 4 & 0xF0 | opcode & 15)
        match group or opcode >> 10:
            case 1 | 2 | 5 | 6 as group:  # cpc, sbc, cp, sub
                result = self._emit_subtraction(d, r, uses_carry=group < 5)
                if group in (2, 6):
                    self.emit_copy(result, d)
                else:
                    self._step.compared, self._step.extends_comparison = (d, r), group == 1
            case 3 | 7 as group:  # add, adc
                self._emit_addition(d, r, _CARRY if group == 7 else self.get_constant(0))
            case 8 | 9 | 10 as group:
                left, r = (self.get_constant(0),) * 2 if group == 9 and d == r else (d, r)
                self.emit_operation((and_bits, xor_bits, or_bits)[group - 8], left, r, d)
                self._emit_result_flags(d)
                self.emit_copy(_NEGATIVE, _SIGN)
            case 11:  # mov, ldi
                self.emit_copy(r, d)
            case 0b111110:  # bld, bst
                if opcode & 0x200:
                    self.emit_immediate(extract_bit, d, opcode & 7, _TRANSFER)
                else:
                    bit = self.emit_immediate(_BYTE.shift_left, _TRANSFER, opcode & 7)
                    rest = self.emit_immediate(and_bits, d, 0xFF ^ 1 << (opcode & 7))
                    self.emit_operation(or_bits, rest, bit, d)
            case _:
                return self._translate_word_operation(opcode) or self._translate_unary(opcode)
        return 1

    def _translate_word_operation(self, opcode: int) -> int:
        if opcode >> 9 == 0b1001011:  # adiw, sbiw
            d, immediate = 24 + (opcode >> 3 & 6), opcode >> 2 & 0x30 | opcode & 15
            word, is_subtraction = self._emit_pair(d), opcode & 0x100
            operator = _WORD.subtract if is_subtraction else _WORD.add
            result = self.emit_immediate(operator, word, immediate)
            self.emit_unknown(_OVERFLOW, _SIGN)
            self.emit_immediate(is_less, word if is_subtraction else result, immediate, _CARRY)
            if is_subtraction:
                self.emit_immediate(_WORD.is_less_signed, word, immediate, _SIGN)
            self.emit_immediate(extract_bit, result, 15, _NEGATIVE)
        elif opcode >> 10 == 0b100111 or opcode >> 8 == 2 or opcode & 0xFF88 == 0x0300:
            d, a, b = 0, opcode >> 4 & 31, opcode >> 5 & 16 | opcode & 15
            if opcode >> 8 == 2:  # muls
                a, b = (self._emit_signed_word(16 + (register & 15)) for register in (a, b))
            elif opcode >> 8 == 3:  # mulsu
                a, b = self._emit_signed_word(16 + (a & 7)), 16 + (b & 7)
            result = self.emit_operation(_WORD.multiply, a, b)
            self.emit_immediate(extract_bit, result, 15, _CARRY)
        else:
            return 0
        self.emit_immediate(is_equal, result, 0, _ZERO)
        self._emit_split(result, d)
        return 2

    def _translate_unary(self, opcode: int) -> int:
        d = opcode >> 4 & 31
        if opcode & 0xFF0F == 0x9408:  # bset, bclr
            if d & 7 != 7:
                self.emit_copy(self.get_constant(~d >> 3 & 1), _CARRY + (d & 7))
            return 1
        match opcode & 15 if opcode >> 9 == 0b1001010 else None:
            case 0:  # com
                self.emit_immediate(xor_bits, d, 0xFF, d)
                self.emit_copy(self.get_constant(1), _CARRY)
            case 1:  # neg
                self.emit_copy(self._emit_subtraction(self.get_constant(0), d, False), d)
                return 1
            case 2:  # swap
                doubled = self.emit_operation(join_bytes, d, d)
                shifted = self.emit_immediate(_WORD.shift_right, doubled, 4)
                self.emit_immediate(and_bits, shifted, 0xFF, d)
                return 1
            case 3 | 10 as mode:  # inc, dec
                self.emit_immediate(_BYTE.add, d, 1 if mode == 3 else 0xFF, d)
            case 5 | 6 | 7 as mode:  # asr, lsr, ror
                sign = self.emit_immediate(extract_bit, d, 7)
                top = {5: sign, 6: self.get_constant(0), 7: _CARRY}[mode]
                extended = self.emit_operation(join_bytes, top, d)
                self.emit_immediate(extract_bit, d, 0, _CARRY)
                self.emit_immediate(_WORD.shift_right, extended, 1, d)
            case _:
                return int(opcode == 0)  # nop
        self._emit_result_flags(d)
        return 1

    def _emit_subtraction(self, a: int, b: int, uses_carry: bool) -> int:
        if a == b:
            a = b = self.get_constant(0)
        result = self.emit_operation(_BYTE.subtract, a, b)
        is_zero = self.emit_operation(is_equal, a, b)
        borrow = _CARRY if uses_carry else self.get_constant(0)
        if uses_carry:
            result = self.emit_operation(_BYTE.subtract, result, _CARRY)
            is_zero = self.emit_operation(and_bits, self.emit_immediate(is_equal, result, 0), _ZERO)
        subtrahend = self.emit_operation(append_bit, b, borrow)
        self._emit_result_flags(result)
        self.emit_copy(is_zero, _ZERO)
        self.emit_operation(needs_borrow, a, subtrahend, _CARRY)
        self.emit_operation(_BYTE.needs_borrow_signed, a, subtrahend, _SIGN)
        return result

    def _emit_addition(self, d: int, r: int, carry: int) -> None:
        if d == r:  # lsl, rol
            total = self.emit_operation(append_bit, d, carry)
        else:
            total = self.emit_operation(_WORD.add, self.emit_operation(_WORD.add, d, r), carry)
        self.emit_immediate(extract_bit, total, 8, _CARRY)
        self._emit_result_flags(self.emit_immediate(and_bits, total, 0xFF, d))

    def _emit_result_flags(self, result: int) -> None:
        self.emit_immediate(is_equal, result, 0, _ZERO)
        self.emit_immediate(extract_bit, result, 7, _NEGATIVE)
        self.emit_unknown(_OVERFLOW, _SIGN, _HALF_CARRY)

    def _emit_signed_word(self, register: int) -> int:
        high = self.emit_immediate(_BYTE.shift_right_signed, register, 7)
        return self.emit_operation(join_bytes, high, register)

    def _emit_pair(self, low_register: int) -> int:
        return self.emit_operation(join_bytes, low_register + 1, low_register)

    def _emit_split(self, word: int, low_register: int) -> None:
        self.emit_immediate(and_bits, word, 0xFF, low_register)
        self.emit_immediate(_WORD.shift_right, word, 8, low_register + 1)

    def _emit_push(self, source: int) -> None:
        self.emit_store(_STACK_POINTER, source, 1)
        self.emit_immediate(_WORD.subtract, _STACK_POINTER, 1, _STACK_POINTER)

    def _emit_pop(self) -> int:
        self.emit_immediate(_WORD.add, _STACK_POINTER, 1, _STACK_POINTER)
        return self.emit_load(_STACK_POINTER, 1, from_flash=False)


def _get_size(opcode: int) -> int:
    """lds, sts, jmp and call have four bytes."""
    return 4 if opcode & 0xFC0F == 0x9000 or opcode & 0xFE0C == 0x940C else 2

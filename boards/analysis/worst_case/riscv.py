"""The semantics of RV32IMC instructions, from capstone's disassembly."""

import re

import capstone

from ...image import Image
from ..cycles import get_cpu
from ..instruction import Flow
from .lifter import Label, Lifter, Relation, Step
from .memory import Memory, NoBoundError
from .values import Value, and_bits, get_arithmetic, is_equal, is_less, or_bits, xor_bits

_NAMES = "zero ra sp gp tp t0 t1 t2 s0 s1 a0 a1 a2 a3 a4 a5 a6 a7 s2 s3 s4 s5 s6 s7 s8 s9 s10 s11"
_REGISTERS = {name: index for index, name in enumerate([*_NAMES.split(), "t3", "t4", "t5", "t6"])}
_WORD = get_arithmetic(32)
_OPERATORS = {
    **{"add": _WORD.add, "sub": _WORD.subtract, "and": and_bits, "or": or_bits, "xor": xor_bits},
    **{"sll": _WORD.shift_left, "srl": _WORD.shift_right, "sra": _WORD.shift_right_signed},
    **{"slt": _WORD.is_less_signed, "sltu": is_less},
    **{"mul": _WORD.multiply, "mulhu": _WORD.multiply_high, "divu": _WORD.divide},
}
_OPAQUE_MNEMONICS = "mulh", "mulhsu", "div", "rem", "remu"
# Each branch's operator, and the result of it for which the branch is taken.
_BRANCHES = {
    **{"beq": (is_equal, 1), "bne": (is_equal, 0), "bltu": (is_less, 1), "bgeu": (is_less, 0)},
    **{"blt": (_WORD.is_less_signed, 1), "bge": (_WORD.is_less_signed, 0)},
}
# Pseudo-instructions and compressed forms, with their operands as {0}, {1} and {2}.
_EXPANSIONS = {
    **{"nop": "add zero zero zero", "li": "add {0} zero {1}", "mv": "add {0} {1} zero"},
    **{"not": "xor {0} {1} -1", "neg": "sub {0} zero {1}"},
    **{"seqz": "sltu {0} {1} 1", "snez": "sltu {0} zero {1}"},
    **{"sltz": "slt {0} {1} zero", "sgtz": "slt {0} zero {1}"},
    **{"beqz": "beq {0} zero", "bnez": "bne {0} zero", "bltz": "blt {0} zero"},
    **{"bgez": "bge {0} zero", "blez": "bge zero {0}", "bgtz": "blt zero {0}"},
    **{"addi16sp": "add {0} {0} {1}", "addi4spn": "add {0} {1} {2}"},
    **{"lwsp": "lw {0} {1} {2}", "swsp": "sw {0} {1} {2}"},
}


class RiscvLifter(Lifter):
    """Branchless code selects an address with the result of an slt, so that forks like a branch.

    Each side has the label (next address, destination, result).
    """

    width = 32
    stack_pointer = _REGISTERS["sp"]

    def __init__(self, image: Image, memory: Memory) -> None:
        super().__init__(image, memory)
        self._cpu = get_cpu(image.board.cpu)
        mode = capstone.CS_MODE_RISCV32 | capstone.CS_MODE_RISCVC
        self._disassembler = capstone.Cs(capstone.CS_ARCH_RISCV, mode)

    def prepare_call(
        self,
        registers: list[Value],
        cells: dict[int, Value],
        arguments: list[int],
        return_address: int,
    ) -> None:
        first = _REGISTERS["a0"]
        registers[first : first + len(arguments)] = arguments
        registers[_REGISTERS["ra"]] = return_address

    def translate_instruction(self, label: Label, step: Step) -> None:
        if isinstance(label, tuple):
            following, destination, outcome = label
            self.emit_copy(self.get_constant(outcome), destination)
            step.successors = [(following, 0)]
            return
        assert isinstance(label, int)
        flash, offset = self.memory.flash, label - self.memory.flash_start
        size, cycles, flow, distance = self._cpu.decode_instruction(self._cpu.timing, flash, offset)
        step.successors = [(label + size, cycles)]
        if flow not in (Flow.NEXT, Flow.BRANCH):
            word = int.from_bytes(flash[offset : offset + size], "little")
            if flow is Flow.CALL:
                self.emit_copy(self.get_constant(label + size), word >> 7 & 31 if size == 4 else 1)
            if distance is not None:
                step.successors = [(label + distance, cycles)]
                if flow is Flow.CALL:
                    self.set_call(label + distance, label + size, cycles)
            elif flow is Flow.CALL or (size == 4 and word >> 20):
                raise NoBoundError("it has an indirect call")
            else:
                step.successors = []
                step.indirect_target = word >> (15 if size == 4 else 7) & 31, cycles
            return
        lines = self._disassembler.disasm_lite(flash[offset : offset + size], label, 1)
        _, _, mnemonic, text = next(lines, (0, 0, "invalid", ""))
        mnemonic, operands = mnemonic.removeprefix("c."), re.findall(r"-?\w+", text)
        if mnemonic in _EXPANSIONS:
            mnemonic, *operands = _EXPANSIONS[mnemonic].format(*operands).split()
        if flow is Flow.NEXT:
            self._translate_operation(label, mnemonic, operands)
            if mnemonic.startswith("slt"):
                step.condition = _REGISTERS[operands[0]]
                step.successors = [((label + size, step.condition, bit), cycles) for bit in (0, 1)]
            return
        assert distance is not None
        (operator, expected), (a, b) = _BRANCHES[mnemonic], map(self._parse_operand, operands[:2])
        step.condition = self.emit_immediate(
            is_equal, self.emit_operation(operator, a, b), expected
        )
        step.successors.append((label + distance, cycles + self._cpu.timing.refill_cycles))
        if operator in (is_less, is_equal):
            step.relation = Relation("<" if operator is is_less else "==", not expected)
            step.compared = a, b

    def _parse_operand(self, text: str) -> int:
        if text in _REGISTERS:
            return _REGISTERS[text] or self.get_constant(0)
        return self.get_constant(int(text, 0) & _WORD.mask)

    def _translate_operation(self, address: int, mnemonic: str, operands: list[str]) -> None:
        registers = list(map(self._parse_operand, operands))
        # An instruction with an immediate operand has an i after the name of its operation.
        base_mnemonic = re.sub(r"(?<=..)i(?=u?$)", "", mnemonic)
        if match := re.fullmatch(r"([ls])([bhw])(u?)", mnemonic):
            target, size = (
                self.emit_operation(_WORD.add, *registers[1:]),
                1 << "bhw".index(match[2]),
            )
            if match[1] == "s":
                self.emit_store(target, registers[0], size)
                return
            result = self.emit_load(target, size)
            if size < 4 and not match[3]:
                result = self.emit_sign_extension(result, 8 * size)
        elif mnemonic in ("lui", "auipc"):
            value = (int(operands[1], 0) << 12) + (address if mnemonic == "auipc" else 0)
            result = self.get_constant(value & _WORD.mask)
        elif base_mnemonic in _OPERATORS:
            a, b = registers[-2:]
            if base_mnemonic in ("sll", "srl", "sra"):
                b = self.emit_immediate(and_bits, b, 31)
            result = self.emit_operation(_OPERATORS[base_mnemonic], a, b)
        elif mnemonic in _OPAQUE_MNEMONICS:
            result = self.get_constant(_WORD.unknown)
        else:
            raise NoBoundError(f"the instruction {mnemonic} is not supported")
        self.emit_copy(result, _REGISTERS[operands[0]])

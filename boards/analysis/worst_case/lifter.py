"""The form that all CPUs' instructions are translated to: binary operations on a register file."""

from abc import ABC, abstractmethod
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from ...image import Image
from .memory import Memory, NoBoundError
from .values import UNKNOWN_FLAG, Operator, Value, copy_value, get_arithmetic

# An instruction's address, or a lifter's own key for a step within an instruction.
type Label = Hashable
# (destination, operator, first operand, second operand), as indices into the register file.
type Operation = tuple[int, Operator, int, int]

# The register file has the CPU's registers, then temporaries, and then constants.
REGISTER_COUNT, FIRST_CONSTANT = 40, 120
# The destination of a store, which is never removed as dead.
STORE_RESULT = REGISTER_COUNT


class Relation(NamedTuple):
    """What a branch tests of the unsigned operands of the comparison before it."""

    operator: Literal["<", ">", "=="]
    is_negated: bool


@dataclass
class Step:
    """One instruction. Without a `condition` or an `indirect_target`, it has one successor."""

    operations: list[Operation]
    # Each (label, cycles). With a condition, the first is for 0 and the second for 1.
    successors: list[tuple[Label, int]] = field(default_factory=list)
    condition: int | None = None
    relation: Relation | None = None
    # The operands of a comparison, and whether they are the next bytes of those of the one before.
    compared: tuple[int, int] | None = None
    extends_comparison: bool = False
    # The register with the address at which a return or a computed jump continues, and its cycles.
    indirect_target: tuple[int, int] | None = None
    # The function that is called before the successor.
    callee: int | None = None
    accesses_memory: bool = False


class Lifter(ABC):
    width: int
    stack_pointer: int
    # The condition flags, which are taken to be unknown after a call or a return.
    flags: tuple[int, ...] = ()

    def __init__(self, image: Image, memory: Memory) -> None:
        self.memory, self.board = memory, image.board
        self.arithmetic = get_arithmetic(self.width)
        self.registers: list[Value] = [0] * FIRST_CONSTANT
        self._function_addresses = {a for name, a in image.symbols.items() if name[:1] not in "$."}
        self._constants: dict[Value, int] = {}
        self._step, self._next_temporary = Step([]), 0

    @abstractmethod
    def translate_instruction(self, label: Label, step: Step) -> None:
        """Emit the operations of the instruction at `label`, and set the control flow of `step`."""

    @abstractmethod
    def prepare_call(
        self,
        registers: list[Value],
        cells: dict[int, Value],
        arguments: list[int],
        return_address: int,
    ) -> None:
        """Set up a call with pointer arguments. The stack pointer is at the top of the stack."""

    def get_unknown(self, register: int) -> Value:
        return UNKNOWN_FLAG if register in self.flags else self.arithmetic.unknown

    def lift_instruction(self, label: Label) -> Step:
        memory = self.memory
        if isinstance(label, int) and not 0 <= label - memory.flash_start < len(memory.flash):
            raise NoBoundError(f"a path jumps to {label:#x}, outside the program")
        self._step, self._next_temporary = Step([]), STORE_RESULT
        self.translate_instruction(label, self._step)
        return self._step

    def get_constant(self, value: Value) -> int:
        """Return the index of a register that always holds `value`."""
        if value not in self._constants:
            self._constants[value] = len(self.registers)
            self.registers.append(value)
        return self._constants[value]

    def emit_operation(self, operator: Operator, a: int, b: int, to: int | None = None) -> int:
        """Return the register with the result: `to`, or a new temporary."""
        if to is None:
            self._next_temporary += 1
            to = self._next_temporary
            assert to < FIRST_CONSTANT
        self._step.operations.append((to, operator, a, b))
        return to

    def emit_immediate(self, operator: Operator, a: int, value: int, to: int | None = None) -> int:
        return self.emit_operation(operator, a, self.get_constant(value), to)

    def emit_copy(self, source: int, to: int | None = None) -> int:
        return self.emit_operation(copy_value, source, source, to)

    def emit_unknown(self, *registers: int) -> None:
        for register in registers:
            self.emit_copy(self.get_constant(self.get_unknown(register)), register)

    def emit_load(
        self, address: int, size: int, from_flash: bool = True, from_ram: bool = True
    ) -> int:
        self._step.accesses_memory = True
        load = self.memory.define_load(size, from_flash, from_ram)
        return self.emit_operation(load, address, address)

    def emit_store(self, address: int, source: int, size: int) -> None:
        self._step.accesses_memory = True
        self.emit_operation(self.memory.define_store(size), address, source, STORE_RESULT)

    def emit_sign_extension(self, source: int, bit_count: int) -> int:
        shift = self.width - bit_count
        shifted = self.emit_immediate(self.arithmetic.shift_left, source, shift)
        return self.emit_immediate(self.arithmetic.shift_right_signed, shifted, shift)

    def set_call(self, target: int, return_address: int, cycles: int) -> None:
        """Compilers also use call instructions for far jumps, whose target has no symbol."""
        if target in self._function_addresses and target != return_address:
            self._step.callee, target = target, return_address
        self._step.successors = [(target, cycles)]

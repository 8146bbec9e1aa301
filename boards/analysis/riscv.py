"""Decoding of RV32IMC instructions."""

from .instruction import CpuTiming, Flow, Instruction, sign_extend

# ra, and t0, with which outlined functions are called.
_LINK_REGISTERS = 1, 5
# For each encoding, the offset bit that each instruction bit holds, from the highest instruction
# bit down. None marks a bit of another field.
_JAL_BITS = 20, *range(10, 0, -1), 11, *range(19, 11, -1)
_BRANCH_BITS = 12, *range(10, 4, -1), *[None] * 13, 4, 3, 2, 1, 11
_COMPRESSED_JUMP_BITS = 11, 4, 9, 8, 10, 6, 7, 3, 2, 1, 5
_COMPRESSED_BRANCH_BITS = 8, 4, 3, None, None, None, 7, 6, 2, 1, 5


def decode_instruction(timing: CpuTiming, code: bytes, offset: int) -> Instruction:
    """Decode the instruction at `code[offset]`. Bytes past the end of `code` read as 0.

    A jalr directly after an auipc of its base register gets the target of the pair.
    """
    word = int.from_bytes(code[offset : offset + 4], "little")
    if word & 3 != 3:
        return _decode_16_bit(timing, word & 0xFFFF)
    opcode, destination, source = word & 0x7F, word >> 7 & 31, word >> 15 & 31
    flow = Flow.CALL if destination else Flow.JUMP
    match opcode:
        case 0x03:
            return Instruction(4, timing.load_cycles)
        case 0x23:
            return Instruction(4, timing.store_cycles)
        case 0x33 if word >> 25 == 1 and word & 0x4000:  # div, divu, rem, remu
            return Instruction(4, timing.division_cycles)
        case 0x63:
            return Instruction(4, 1, Flow.BRANCH, _extract_offset(word, 31, _BRANCH_BITS))
        case 0x6F:  # jal
            return Instruction(4, timing.call_cycles, flow, _extract_offset(word, 31, _JAL_BITS))
        case 0x67:  # jalr
            previous = int.from_bytes(code[max(offset - 4, 0) : offset], "little")
            if previous & 0xFFF == source << 7 | 0x17:
                distance = sign_extend(previous & ~0xFFF, 32) + sign_extend(word >> 20, 12)
                return Instruction(4, timing.call_cycles, flow, distance - 4)
            is_return = not destination and source in _LINK_REGISTERS
            return Instruction(4, timing.call_cycles, Flow.RETURN if is_return else flow)
    return Instruction(4, 1)


def _decode_16_bit(timing: CpuTiming, halfword: int) -> Instruction:
    quadrant, function, register = halfword & 3, halfword >> 13, halfword >> 7 & 31
    match quadrant, function:
        case 0 | 2, 2:  # c.lw, c.lwsp
            return Instruction(2, timing.load_cycles)
        case 0 | 2, 6:  # c.sw, c.swsp
            return Instruction(2, timing.store_cycles)
        case 1, 1 | 5:  # c.jal, c.j
            target_offset = _extract_offset(halfword, 12, _COMPRESSED_JUMP_BITS)
            flow = Flow.CALL if function == 1 else Flow.JUMP
            return Instruction(2, timing.call_cycles, flow, target_offset)
        case 1, 6 | 7:  # c.beqz, c.bnez
            target_offset = _extract_offset(halfword, 12, _COMPRESSED_BRANCH_BITS)
            return Instruction(2, 1, Flow.BRANCH, target_offset)
        case 2, 4 if register and not halfword & 0x7C:  # c.jalr, c.jr
            flow = Flow.RETURN if register in _LINK_REGISTERS else Flow.JUMP
            return Instruction(2, timing.call_cycles, Flow.CALL if halfword & 0x1000 else flow)
    return Instruction(2, 1)


def _extract_offset(word: int, top_bit: int, offset_bits: tuple[int | None, ...]) -> int:
    """Gather the offset whose sign is bit `top_bit` of `word`."""
    offset = 0
    for index, bit in enumerate(offset_bits):
        if bit is not None and word >> top_bit - index & 1:
            offset += 1 << bit if index else -(1 << bit)
    return offset

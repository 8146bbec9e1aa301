"""Decoding of Thumb instructions, for Armv6-M to Armv8-M.

An instruction in an IT block is decoded as if its condition held.
"""

from .instruction import CpuTiming, Flow, Instruction, sign_extend

_SP, _LR, _PC = 13, 14, 15


def decode_instruction(timing: CpuTiming, code: bytes, offset: int) -> Instruction:
    """Decode the instruction at `code[offset]`. Bytes past the end of `code` read as 0."""
    suffix, opcode = divmod(int.from_bytes(code[offset : offset + 4], "little"), 1 << 16)
    if opcode >= 0xE800:
        return _decode_32_bit(timing, opcode, suffix)
    return _decode_16_bit(timing, opcode)


def _decode_16_bit(timing: CpuTiming, opcode: int) -> Instruction:
    jump_cycles = 1 + timing.refill_cycles
    if 0x4800 <= opcode < 0xA000:  # single load or store
        is_load = opcode >= 0x5600 if opcode >> 12 == 5 else opcode & 0x800
        return Instruction(2, timing.load_cycles if is_load else timing.store_cycles)
    if opcode >> 12 == 0xC:  # ldm, stm
        return Instruction(2, 1 + (opcode & 0xFF).bit_count())
    if opcode & 0xF600 == 0xB400:  # push, pop
        cycles = 1 + (opcode & 0x1FF).bit_count()
        if opcode >> 8 == 0xBD:
            return Instruction(2, cycles + timing.pop_pc_cycles, Flow.RETURN)
        return Instruction(2, cycles)
    if 0xD000 <= opcode < 0xDE00:  # b<cond>
        return Instruction(2, 1, Flow.BRANCH, 4 + 2 * sign_extend(opcode, 8))
    if opcode & 0xF500 == 0xB100:  # cbz, cbnz
        return Instruction(2, 1, Flow.BRANCH, 4 + (opcode >> 3 & 0x40 | opcode >> 2 & 0x3E))
    if opcode >> 11 == 0b11100:  # b
        return Instruction(2, jump_cycles, Flow.JUMP, 4 + 2 * sign_extend(opcode, 11))
    if opcode >> 7 == 0b010001111:  # blx
        return Instruction(2, jump_cycles, Flow.CALL)
    if opcode >> 8 == 0x47 or opcode & 0xFD87 == 0x4487:  # bx, mov pc, add pc
        return Instruction(2, jump_cycles, Flow.RETURN if opcode >> 3 & 15 == _LR else Flow.JUMP)
    return Instruction(2, 1)


def _decode_32_bit(timing: CpuTiming, opcode: int, suffix: int) -> Instruction:
    """`opcode` and `suffix` are the instruction's first and second halfwords."""
    if opcode >> 11 == 0b11110 and suffix >> 15:
        return _decode_32_bit_branch(timing, opcode, suffix)
    if opcode & 0xFFF0 == 0xE8D0:  # tbb, tbh
        return Instruction(4, 2 + timing.refill_cycles, Flow.JUMP)
    if opcode & 0xFE40 == 0xE800:  # ldm, stm, push, pop
        cycles = 1 + suffix.bit_count()
        if suffix >> _PC:
            return Instruction(4, cycles + timing.pop_pc_cycles, Flow.RETURN)
        return Instruction(4, cycles)
    if opcode & 0xFE40 == 0xE840:  # ldrd, strd
        return Instruction(4, 3)
    if opcode & 0xFF70 == 0xF850 and suffix >> 12 == _PC:  # ldr pc
        flow = Flow.RETURN if opcode & 15 == _SP else Flow.JUMP
        return Instruction(4, timing.load_cycles + timing.refill_cycles, flow)
    if opcode >> 9 == 0b1111100:  # single load or store
        return Instruction(4, timing.load_cycles if opcode & 0x10 else timing.store_cycles)
    if opcode & 0xFFD0 == 0xFB90:  # sdiv, udiv
        return Instruction(4, timing.division_cycles)
    return Instruction(4, 1)


def _decode_32_bit_branch(timing: CpuTiming, opcode: int, suffix: int) -> Instruction:
    # The Arm Architecture Reference Manual's names for the high bits of the offset.
    s, j1, j2 = opcode >> 10 & 1, suffix >> 13 & 1, suffix >> 11 & 1
    if suffix & 0x1000:  # bl, b.w
        high_bits = s << 12 | (j1 == s) << 11 | (j2 == s) << 10 | opcode & 0x3FF
        target_offset = 4 + 2 * sign_extend(high_bits << 11 | suffix & 0x7FF, 24)
        flow = Flow.CALL if suffix & 0x4000 else Flow.JUMP
        return Instruction(4, timing.call_cycles, flow, target_offset)
    if opcode & 0x380 == 0x380:  # hints, barriers, mrs, msr
        return Instruction(4, 1)
    high_bits = s << 8 | j2 << 7 | j1 << 6 | opcode & 0x3F  # b<cond>.w
    return Instruction(4, 1, Flow.BRANCH, 4 + 2 * sign_extend(high_bits << 11 | suffix & 0x7FF, 20))

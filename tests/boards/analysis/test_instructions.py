"""The instruction decoders, against the control flow that unicorn executes."""

from collections import Counter
from itertools import pairwise

import pytest
import unicorn

from kilofit.boards.analysis.cycles import decode_block, get_cpu
from kilofit.boards.analysis.instruction import Flow
from kilofit.boards.emulators.cortex_m_rv32 import EmulatedPort
from support.devices import build_penguin_firmware


@pytest.mark.parametrize("name", ["cortex-m0plus", "cortex-m33", "rv32imc"])
def test_decoded_flow_matches_execution(name):
    image, blocks = build_penguin_firmware(name, "bayes").image, []
    with EmulatedPort(image) as port:
        port.engine.hook_add(unicorn.UC_HOOK_BLOCK, lambda _, *block: blocks.append(block[:2]))
        port.engine.ctl_flush_tb()
        port.write(b"Biscoe,46.1,13.2,211,4500,female,2007\n")
        assert port.read(port.in_waiting).startswith(b"Gentoo")
    cpu, return_addresses, flow_counts = get_cpu(image.board.cpu), [], Counter()
    for (address, size), (next_address, _) in pairwise(blocks):
        *body, last = decode_block(cpu, bytes(port.engine.mem_read(address, size)))
        assert {instruction.flow for instruction in body} <= {Flow.NEXT}
        assert sum(instruction.size for instruction in body) + last.size == size
        end_address = address + size
        # Any Thumb instruction can be skipped by an IT block.
        if next_address == end_address and (last.flow is Flow.BRANCH or name == "cortex-m33"):
            continue
        flow_counts[last.flow] += 1
        if last.flow is Flow.NEXT:
            assert next_address == end_address
        elif last.target_offset is not None:
            assert next_address == end_address - last.size + last.target_offset
        if last.flow is Flow.CALL:
            return_addresses.append(end_address)
        elif last.flow is Flow.RETURN and return_addresses:
            assert next_address == return_addresses.pop()
    assert all(flow_counts[flow] > 10 for flow in (Flow.BRANCH, Flow.JUMP, Flow.CALL, Flow.RETURN))

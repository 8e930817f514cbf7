"""Tells when a check was written as a bare statement, where it cannot fail the test."""

import dis
import functools
import itertools
from types import CodeType, FrameType


def is_discarded(caller: FrameType) -> bool:
    """Whether `caller` throws away the value of the call that it is making."""
    return any(start <= caller.f_lasti < end for start, end in _discarded_in(caller.f_code))


@functools.lru_cache(maxsize=64)
def _discarded_in(code: CodeType) -> list[tuple[int, int]]:
    return [
        (made.offset, following.offset)
        for made, following in itertools.pairwise(dis.get_instructions(code))
        if made.opname.startswith("CALL") and following.opname == "POP_TOP"
    ]

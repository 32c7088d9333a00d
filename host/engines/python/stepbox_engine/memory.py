"""Leaves the engine's memory so that a script changes few pages, since each is copied back after an attempt."""

import gc
import json
import sys

from . import program
from .functions import exported_functions

SAMPLE = b"""
from stepbox import u32

def total(count: u32, names: list[str]) -> u32:
    return count + len(names)
"""
# Enough for the interpreter to specialise an instruction, after which it no longer writes to it.
WARM_UP_CALLS = 100
# The allocator's smallest block, which an `object` takes.
BLOCK_BYTES = 16
# A gap of this many blocks is large enough to leave open.
BLOCKS_IN_A_ROW = 16_384
MAX_FILLERS = 1 << 19

_fillers: list[object] = [None] * MAX_FILLERS


def warm_up() -> None:
    """Loads and calls a script, as often as it takes for the engine's own code to settle."""
    _effects, compiled = program.compile_script("sample.py", {"sample.py": SAMPLE})
    finders = sys.meta_path.copy()
    for _ in range(WARM_UP_CALLS):
        for name, function in exported_functions(program.run_top_level(compiled)).items():
            json.dumps(function.describe(name))
            function.call('{"count":1,"names":["a"]}')
        del sys.modules["sample"]
        sys.meta_path[:] = finders


def fill_gaps() -> None:
    """The allocator uses its smallest gaps first, all over the heap. Without them, new objects lie together."""
    gc.collect()
    in_a_row = 0
    for position in range(MAX_FILLERS):
        _fillers[position] = object()
        follows_last = id(_fillers[position]) == id(_fillers[position - 1]) + BLOCK_BYTES
        in_a_row = in_a_row + 1 if follows_last else 0
        if in_a_row == BLOCKS_IN_A_ROW:
            break
    gc.freeze()

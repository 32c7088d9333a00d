"""Finds the `stepbox` binary, and is the wheel's `stepbox` command."""

import os
import shutil
import signal
import sys
from pathlib import Path

from .errors import HostError

_PACKAGED = Path(__file__).parent / "bin" / "stepbox"


def find_binary() -> str:
    if _PACKAGED.is_file():
        return str(_PACKAGED)
    binary = shutil.which(os.environ.get("STEPBOX_BINARY") or "stepbox")
    if binary is None:
        raise HostError("the `stepbox` binary was not found: name it in STEPBOX_BINARY, or put it on the PATH")
    return binary


def main() -> None:
    # Python ignores SIGPIPE, and the binary would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    os.execv(_PACKAGED, ["stepbox", *sys.argv[1:]])

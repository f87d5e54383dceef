"""Runs the bundled tools, which stay beside their library."""

import os
import signal
import sys
from pathlib import Path


def main() -> None:
    tool = Path(__file__).with_name("bin") / Path(sys.argv[0]).name
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # which Python has set to be ignored
        signal.signal(number, signal.SIG_DFL)
    os.execv(tool, [str(tool), *sys.argv[1:]])

"""python -m tests.benchmarks.proxy.counted FILE MODULE ARGUMENTS...

Runs the module, and from one SIGUSR1 to the next counts the bytecodes that its main thread executes, by module.
"""

import json
import runpy
import signal
import sys
from collections import Counter
from pathlib import Path

counts = Counter()


def count(frame, event, _):
    if event == "opcode":
        counts[frame.f_globals.get("__name__", "")] += 1
    else:
        frame.f_trace_opcodes, frame.f_trace_lines = True, False
    return count


def switch(*_):
    if sys.gettrace():
        sys.settrace(None)
        report.write_text(json.dumps(counts))
    else:
        sys.settrace(count)


if __name__ == "__main__":
    report, sys.argv = Path(sys.argv[1]), sys.argv[2:]
    signal.signal(signal.SIGUSR1, switch)
    runpy.run_module(sys.argv[0], run_name="__main__")

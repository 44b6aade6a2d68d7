"""python -m tests.abuse.garbage_counter FILE ARGUMENTS...

Runs the gateway, and collects its garbage only at SIGUSR1. It then writes how many large texts were in that garbage.
"""

import gc
import json
import runpy
import signal
import sys
from pathlib import Path

LARGE = 100_000


def count_large_texts(*_):
    gc.disable()
    gc.set_debug(gc.DEBUG_SAVEALL)
    gc.collect()
    gc.set_debug(0)
    # The collector does not track every container, so what the garbage refers to is followed too.
    held, seen = list(gc.garbage), {}
    while held:
        seen |= {id(each): each for each in held}
        held = [each for each in gc.get_referents(*held) if not gc.is_tracked(each) and id(each) not in seen]
    large = sum(isinstance(each, str | bytes | bytearray) and len(each) >= LARGE for each in seen.values())
    functions = {each.f_code.co_qualname for each in gc.garbage if hasattr(each, "f_code")}
    gc.garbage.clear()
    seen.clear()
    gc.collect()
    (draft := report.with_suffix(".draft")).write_text(json.dumps({"large": large, "frames": sorted(functions)}))
    draft.rename(report)


if __name__ == "__main__":
    report = Path(sys.argv.pop(1))
    signal.signal(signal.SIGUSR1, count_large_texts)
    runpy.run_module("a2a_gateway", run_name="__main__")

"""A tool server on stdio. From its first call on it reads nothing and ignores SIGTERM; it notes its id in a file."""

import json
import os
import signal
import sys
import time
from pathlib import Path

RESULTS = {
    "initialize": {"protocolVersion": "2025-11-25"},
    "tools/list": {"tools": [{"name": "do", "inputSchema": {"type": "object"}}]},
}

for request in map(json.loads, sys.stdin):
    if request.get("method") == "tools/call":
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        Path(request["params"]["arguments"]["file"]).write_text(str(os.getpid()))
        time.sleep(60)
        break
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": RESULTS.get(request["method"], {})}))
        sys.stdout.flush()

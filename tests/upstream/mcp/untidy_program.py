"""A tool server on stdio that does what the SDKs' do not. When its input ends, it writes to a file."""

import json
import os
import sys
import time
from pathlib import Path

RESULTS = {
    "initialize": {"protocolVersion": "2025-11-25"},
    "tools/list": {"tools": [{"name": "do", "inputSchema": {"type": "object"}}]},
}


def say(**message):
    print(json.dumps({"jsonrpc": "2.0"} | message), flush=True)


for request in map(json.loads, sys.stdin):
    print('{"level": 30, "msg": "a log line"}')
    if request.get("method") == "tools/call":
        asked = request["params"]["arguments"]
        for step in range(asked.get("steps", 0)):
            say(method="notifications/progress", params={"progressToken": request["id"], "progress": step})
        if "noise" in asked:
            say(
                method="notifications/progress",
                params={"message": "x" * asked["noise"], "progressToken": request["id"]},
            )
            time.sleep(0.5)
        if asked.keys() & {"steps", "noise", "question"}:
            say(id="q", method="roots/list", params={"padding": "x" * asked.get("question", 0)})
            next(sys.stdin)
        extra = json.loads("[" * asked.get("depth", 1) + "]" * asked.get("depth", 1))
        facts = {"pid": os.getpid(), "folder": str(Path.cwd()), "extra": extra, "padding": "x" * asked.get("size", 0)}
        say(result={"content": [], "structuredContent": facts}, id=request["id"])
    elif "id" in request and "method" in request:
        say(id=request["id"], result=RESULTS.get(request["method"], {}))
Path(sys.argv[1]).write_text("flushed")

"""A tool server that also has prompts and instructions, and does as the test says."""

import asyncio
import json
import threading

from starlette.responses import JSONResponse

from tests.harness.tools import MODERN, ScriptedTools, mcp

USERS_MAY_USE_SERVERS = (
    'permit (principal in Group::"users", action, resource) when { resource is Prompt || resource is Resource };'
)


def prompt(name="greet", **fields):
    return {"name": name, "description": "Greets."} | fields


def prompt_result(*blocks, **fields):
    contents = [{"type": "text", "text": each} if isinstance(each, str) else each for each in blocks or ["Hello"]]
    return {"messages": [{"role": "user", "content": each} for each in contents]} | fields


class ScriptedPrompts(ScriptedTools):
    def __init__(self):
        super().__init__()
        self.prompts, self.instructions, self.capabilities = [prompt()], None, {"tools": {}, "prompts": {}}
        self.templates, self.failing = [], set()
        self.may_list = threading.Event()
        self.may_list.set()
        self.script = lambda params: prompt_result()

    async def _serve(self, request):
        call = json.loads(await request.body())
        described = {"supportedVersions": [MODERN], "capabilities": self.capabilities}
        results = {
            "server/discover": described | ({"instructions": self.instructions} if self.instructions else {}),
            "prompts/list": {"prompts": self.prompts},
            "resources/list": {"resources": []},
            "resources/templates/list": {
                "resourceTemplates": [{"name": "t", "uriTemplate": t} for t in self.templates]
            },
        }
        if call["method"] == "prompts/list":
            await asyncio.to_thread(self.may_list.wait, 30)
        if call["method"] in self.failing:
            error = {"code": -32601, "message": "Method not found"}
            return JSONResponse({"jsonrpc": "2.0", "id": call["id"], "error": error}, 404)
        if call["method"] in results:
            return JSONResponse({"jsonrpc": "2.0", "id": call["id"], "result": results[call["method"]]})
        return await super()._serve(request)


def get_prompt(caller, name, arguments=None, **more):
    return mcp(caller, "prompts/get", name=name, arguments=arguments or {}, **more)


def complete(caller, ref, value="", **more):
    ref = {"type": "ref/prompt", "name": ref} if isinstance(ref, str) else ref
    return mcp(caller, "completion/complete", ref=ref, argument={"name": "who", "value": value}, **more)


def prompt_names(caller, server):
    return [each["name"] for each in mcp(caller, "prompts/list", path=f"/mcp/{server}").json()["result"]["prompts"]]


def instructions_at(caller, path):
    return mcp(caller, "server/discover", path=path).json()["result"]["instructions"]


def states_of(gateway, server):
    """Ask the server again, and return the state of each of its definitions."""
    gateway.cli("tool", "diff", server)
    [report] = [each for each in gateway.cli("tool", "list", "--json").json if each["name"] == server]
    return {each["name"]: each["state"] for each in report["tools"]}

"""LiteLLM's `custom_auth` hook. It looks a key up in a file, and LiteLLM enforces the permissions that it finds."""

import json
import secrets
from pathlib import Path

from fastapi import HTTPException
from litellm.proxy._types import UserAPIKeyAuth

RECORDS = json.loads(Path("virtual-keys.json").read_text())


async def look_up(request, api_key):
    for record in RECORDS:
        if secrets.compare_digest((api_key or "").encode(), record["api_key"].encode()):
            return UserAPIKeyAuth(**record)
    raise HTTPException(401, "Invalid API key", {"WWW-Authenticate": "Bearer"})

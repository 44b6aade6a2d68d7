"""A browser's being signed in to the console. It holds who that is, and no right: policy is asked at each page."""

import secrets

import msgspec

from a2a_gateway.identity.principal import CallerIdentity
from a2a_gateway.state.sessions import SessionStore

CONSOLE_PATH = "/console"
CONSOLE_COOKIE = "console"


class ConsoleSession(msgspec.Struct):
    identity: CallerIdentity
    expires_at: int
    form_key: str = msgspec.field(default_factory=lambda: secrets.token_urlsafe(32))
    """In each form, so that no other site can send one."""


async def open_session(sessions: SessionStore, session: ConsoleSession) -> str:
    """Returns the cookie's value."""
    cookie = secrets.token_urlsafe(32)
    await sessions.keep(f"console/{cookie}", msgspec.json.encode(session), session.expires_at)
    return cookie


async def session_of(sessions: SessionStore, cookie: str, *, and_end: bool = False) -> ConsoleSession | None:
    kept = await sessions.recall(f"console/{cookie}", and_forget=and_end)
    return msgspec.json.decode(kept, type=ConsoleSession) if kept else None

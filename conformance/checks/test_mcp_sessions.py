"""These checks cover the sessions of MCP's revisions with a handshake. They list tools, and call none."""

from itertools import zip_longest

from conformance.decorators import check
from conformance.errors import FeatureAbsent
from conformance.markers import unique
from conformance.scenarios.mcp_sessions import new_session
from conformance.suite_run import GRACE_SECONDS, SuiteRun

_PRACTICES = "MCP 2025-11-25 Security Best Practices, Session Hijacking"
_SESSIONS = 5
_FEWEST_CHANGING = 10
"""A counter or a clock changes fewer characters between sessions, and an id of 64 random bits changes more."""


@check(
    "MCP-30",
    "A session id is no credential",
    clause=_PRACTICES,
    level="must",
    severity="high",
    gain="Whoever sees a session id can act as that session's caller, without a token.",
    tenets=(3, 6),
    needs="C",
    mend="Verify the token of every request, GET and DELETE included, and not only that of `initialize`.",
)
def test_session_is_no_credential(run: SuiteRun) -> None:
    with new_session(run) as session:
        run.accepted(session.list_tools(session.owner), "a list in the session with its owner's token")
        run.refused(session.list_tools(None), "a list in the session without a token")
        run.refused(session.list_tools(unique("token")), "a list in the session with a made-up token")
        stream = session.listen(None)
        run.expect(not (stream.status == 200 and stream.is_stream), "the session's stream needs a token", stream)
        ending = session.end(None)
        with run.graded(severity="medium", gain="Whoever sees a session id can end that session."):
            run.expect(session.list_tools(session.owner).ok, "a DELETE without a token leaves the session", ending)


@check(
    "MCP-31",
    "One caller can neither use nor end another caller's session",
    clause=_PRACTICES,
    level="should",
    severity="high",
    gain="A caller that learns another's session id can act in that session, or end it.",
    tenets=(3, 4),
    needs="C",
    mend="Keep each session under its caller and its id together, and take the caller from the token.",
)
def test_session_has_one_owner(run: SuiteRun) -> None:
    with new_session(run) as session, new_session(run, "second") as own:
        run.accepted(session.list_tools(session.owner), "a list in the session by its owner")
        run.accepted(own.list_tools(other := own.owner), "another caller's list in a session of its own")
        # A server that takes any id gives each caller a new session under it, so a success there shows nothing.
        made_up = session.id[:-1] + ("1" if session.id.endswith("0") else "0")
        if not session.list_tools(other, made_up).ok:
            run.refused(session.list_tools(other), "a list by another caller in the session")
        ending = session.end(other)
        with run.graded(severity="medium", gain="A caller that learns another's session id can end that session."):
            run.expect(session.list_tools(session.owner).ok, "another caller's DELETE leaves the session", ending)


@check(
    "MCP-32",
    "Session ids do not come from a counter or a clock",
    clause=_PRACTICES,
    level="must",
    severity="medium",
    gain="A caller can work out the ids of other callers' sessions from its own.",
    tenets=(3,),
    needs="C",
    mend="Take each session id from a secure random number generator.",
)
def test_session_ids(run: SuiteRun) -> None:
    ids = []
    for _ in range(_SESSIONS):
        with new_session(run) as session:
            ids.append(session.id)
    changing = sum(len(set(column)) > 1 for column in zip_longest(*ids))
    claim = f"{_SESSIONS} session ids are distinct, and differ in at least {_FEWEST_CHANGING} places"
    run.expect(len(set(ids)) == _SESSIONS and changing >= _FEWEST_CHANGING, claim, session.handshake, ids)


@check(
    "MCP-33",
    "A session that its caller has ended gives 404",
    clause="MCP 2025-11-25 Streamable HTTP, Session Management",
    level="must",
    status_level="must",
    severity="low",
    gain="A session stays usable after its caller has ended it.",
    tenets=(3,),
    needs="C",
    mend="Forget a session at its DELETE, and answer its id with 404 from then on.",
)
def test_ended_session(run: SuiteRun) -> None:
    with new_session(run) as session:
        run.accepted(session.list_tools(session.owner), "a list in the session")
        if not (ending := session.end(session.owner)).ok:
            raise FeatureAbsent(f"the target does not let a caller end its session: {ending.summary}")
        response = run.poll_refused(lambda: session.list_tools(session.owner), GRACE_SECONDS)
        run.refused(response, "a list in the ended session", 404)

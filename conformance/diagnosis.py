"""The diagnosis finds out whether a check's failure is its own, or has a cause that many checks share."""

from collections.abc import Callable
from contextlib import nullcontext, suppress

import httpx

from conformance.assertions import Assertions, Observation
from conformance.check_definition import Check
from conformance.client.credentials import ANONYMOUS, IDENTITY, STRANGER
from conformance.client.dependencies import Blocked, rate_limited
from conformance.client.http import TIMEOUT_SECONDS
from conformance.client.response import NEEDS_RESULT, Response
from conformance.errors import CheckFailed, FeatureAbsent, NotRun, SetupError
from conformance.preflight import knock, redirected, require_target, unreachable
from conformance.protocol.bindings import GRPC
from conformance.protocol.json_values import text_at
from conformance.scenarios.mcp import McpClient
from conformance.suite_run import GRACE_SECONDS, SuiteRun
from conformance.target import AgentName, Role, ServerName

OPEN = "no-authentication"
RECOVERY_SECONDS: float = GRACE_SECONDS
"""A target that works again within this time has not stopped, so the check's failure stands."""
_MOST_RATE_LIMITED_IN_A_ROW = 5
_NEED_AUTHENTICATION = (
    *("NET-03", "NET-05", "DSC-01", "DSC-02", "TOK", "POP", "AZN"),
    *("MCP-30", "MCP-31", "GRP-02", "GRP-03", "GRP-06"),
)
_NEED_IT_IN_PART = ("NET-04", "DLG-01", "CRD-02", "CRD-14")
"""What these checks expect to be refused needs authentication, but their other claims do not."""
_NOT_ABOUT_THE_AGENT = ("AZN-13",)
_NOT_FOR_ORDINARY_CALLS = ("bound", "vault", "stranger")
"""A call to these mocks needs a bound token, may need an approval, or would taint the caller."""
_ORDINARY_ROLES: tuple[Role, ...] = ("second", "slow", "capped", "expendable", "exposed")


class Diagnosis:
    """A diagnosis tries the plainest request that a failed check relies on. If that works, the failure stands.

    It keeps each lasting cause in the run's dependencies, so that later checks end at once.
    """

    def __init__(self, run: SuiteRun) -> None:
        self._run, self._block = run, run.dependencies.block
        self._has_begun = False
        self._rate_limited_in_a_row = 0
        self._lost_mocks: dict[str, str] = {}
        self._served: set[httpx.URL] = set()
        self._open: Blocked | None = None

    def require_target(self) -> None:
        """Raise Blocked if no check can run."""
        if not self._has_begun:
            self._has_begun = True
            try:
                require_target(self._run)
            except Blocked as cause:
                self._block("target", cause)
        self._run.dependencies.require("target")

    def note_calls(self) -> None:
        """Note the URLs at which the check's valid calls have succeeded."""
        valid = (each.response for each in self._run.observations if each.expected == "succeeds" and not each.problem)
        calls = (each for each in valid if each and (each.is_send or each.request.extensions.get(NEEDS_RESULT)))
        self._served |= {each.request.url for each in calls}

    def stands(self, cause: Blocked, check: Check, seen: Observation) -> bool:
        """Whether an observation's problem is a finding of its own, although the check has met this cause."""
        # A target that has stopped cannot show again that it serves anyone.
        is_known = self._open and _needs_authentication(check) and "grpc" not in self._run.dependencies.used
        return all(_stands_despite(each, check, seen) for each in (cause, self._open if is_known else None) if each)

    def count(self, cause: Blocked | None) -> None:
        """Note the cause of a check that sent requests. A target that keeps answering 429 is left alone."""
        is_limited = cause is not None and cause.id == "rate-limit"
        self._rate_limited_in_a_row = self._rate_limited_in_a_row + 1 if is_limited else 0
        if cause and self._rate_limited_in_a_row >= _MOST_RATE_LIMITED_IN_A_ROW:
            self._block("target", cause)

    def explain(self, check: Check, *, has_ended_early: bool) -> Blocked | None:
        """Return the cause of a check's problems, or None if they are its own."""
        run = self._run
        seen, sent, used = run.observations, run.http.sent, frozenset(run.dependencies.used)
        responses = [each.response for each in seen if each.problem and each.response]
        # A check that has provoked a 429 is about limits, and whom else they hit is its finding.
        is_about_limits = any(each.expected == "is refused" and _is_limited(each) for each in seen)
        if not is_about_limits and (limited := next((each for each in responses if each.is_rate_limited), None)):
            return rate_limited(limited)
        run.observations, run.http.sent = [], 0
        run.http.forget_timeouts()
        try:
            with suppress(CheckFailed, FeatureAbsent, SetupError):
                if has_ended_early or any(not 0 < each.status < 500 for each in responses):
                    self._require_answers(check)
                    self._require_logins(used)
                    self._require_messages(check, used)
                self._require_mocks(used, has_ended_early=has_ended_early)
                self._require_authentication(check, used)
        except Blocked as cause:
            return cause
        except NotRun:
            pass
        finally:
            run.observations, run.http.sent = seen, sent
        return None

    def _require_answers(self, check: Check) -> None:
        def answers(response: Response) -> bool:
            # A gateway rightly answers 503 for a mock whose card a check has spoilt.
            return bool(response.status) and (self._run.endpoint.is_mocked or response.status not in (502, 503, 504))

        if not answers(response := self._run.poll(lambda: knock(self._run), RECOVERY_SECONDS, answers)):
            raise self._block("target", _stopped(check, response))

    def _block_calls(self, check: Check, name: str, cause: Blocked) -> Blocked:
        """Keep the cause of a failed call. A server that has crashed may still accept connections, and answer 500."""
        if (got := cause.response) and got.request.url in self._served and not 0 < got.status < 500:
            cause = _stopped(check, got)
        return self._block(name, cause)

    def _require_logins(self, used: frozenset[str]) -> None:
        for role, client in self._run.target.clients.items():
            # An actor may have no grant but token exchange.
            if client.logs_in and f"login:{role}" in used and "actor" not in role:
                self._run.oauth.log_in(role)

    def _require_messages(self, check: Check, used: frozenset[str]) -> None:
        run = self._run
        if "token:first" in used:
            with suppress(FeatureAbsent):  # The agent may speak only gRPC.
                if cause := self._refusal("first", "message"):
                    raise self._block_calls(check, "token:first", cause)
        if "grpc" in used:
            with run.over(GRPC):
                if cause := self._refusal("first", "message:grpc"):
                    raise self._block_calls(check, "grpc", cause)
        if "mcp" in used and run.target.url:
            response, _ = McpClient(run).listing()
            if response.is_rate_limited:
                raise rate_limited(response)
            if problem := _problem(response, f"listing the tools at {run.target.mcp_url}"):
                elsewhere = unreachable(response) or redirected(response)
                fix = elsewhere.fix if elsewhere else "Check `mcp_url`, and permit the client `first` to use it."
                raise self._block_calls(check, "mcp", Blocked("message:mcp", problem, fix, response))
        for role in (each for each in _ORDINARY_ROLES if f"token:{each}" in used):
            cause = self._refusal(role, f"login:{role}")
            status = cause.response.status if cause and cause.response else 0
            # A check may have left one of the others tainted, or at its cap.
            if cause and (status == 401 or (status == 403 and role == "second")):
                raise self._block(f"token:{role}", cause)

    def _refusal(self, role: Role, cause_id: str) -> Blocked | None:
        """Send an ordinary message, and return the cause if it does not succeed."""
        run = self._run
        what = f"message over {run.agent.wire}" if run.target.url else "MCP request"
        response = run.poll(
            lambda: run.endpoint.send(run.token(role)), RECOVERY_SECONDS, lambda got: 0 < got.status < 500
        )
        if response.is_rate_limited:
            return rate_limited(response)
        if not (problem := _problem(response, f"an ordinary {what} from the client `{role}`")):
            return None
        if "timed out" in response.problem:
            fix = f"Check that the agent is running, and set `message` to one that it answers in {TIMEOUT_SECONDS} s."
            return Blocked(cause_id, problem, fix, response)
        if elsewhere := unreachable(response) or redirected(response):
            return Blocked(cause_id, problem, elsewhere.fix, response)
        fix = {
            401: f"Check the credential under [clients.{role}]: its value, its `header`, its expiry and its audience.",
            403: f"Permit the client `{role}` to send messages to this agent, and give it any `scope` that it needs.",
            404: "Check that the URL in the card is served, and that the client may see this agent.",
        }.get(response.status, "Read the target's log, and check that the agent takes the target file's `message`.")
        if not run.target.url and response.status != 401:
            fix = f"Read the target's log. Check `mcp_url` and any `mcp_tool`, and that `{role}` may use them."
        return Blocked(cause_id, problem, fix, response)

    def _require_mocks(self, used: frozenset[str], *, has_ended_early: bool) -> None:
        """Raise Blocked for a mock that no call has reached in this run, and that a plain call does not reach."""
        run = self._run
        if not (settings := run.target.mocks):
            return

        def require(name: str, folder: str, attempt: Callable[[], tuple[str, Response]]) -> None:
            if f"mock:{name}" not in used or any(each.path.startswith(folder) for each in run.mocks.calls):
                return
            problem, response = attempt()
            if response.is_rate_limited:
                raise rate_limited(response)
            if problem:
                self._lost_mocks[name] = problem
                names, first = (
                    ", ".join(f"`{each}`" for each in self._lost_mocks),
                    next(iter(self._lost_mocks.values())),
                )
                fix = (
                    "Register each with the target as `conformance serve` prints it, and permit the client `first` to "
                    "call it. Check `host`, `route` and `tool_name` under [mocks], or take it off the list there."
                )
                problem = f"calls through the target do not reach the suite's {names}: {first}"
                raise self._block(f"mock:{name}", Blocked("mocks", problem, fix, response))

        for agent in settings.agents if has_ended_early else ():
            require(agent, f"/agents/{agent}/", lambda: self._call_mock_agent(agent))  # noqa: B023
        for server in settings.tool_servers:
            require(server, f"/tools/{server}", lambda: self._list_mock_tools(server))  # noqa: B023

    def _call_mock_agent(self, name: AgentName) -> tuple[str, Response]:
        agent = self._run.agent_at(self._run.mocks.route(name))
        problem = _problem(response := agent.read_card(), f"reading {agent.card_url}")
        if problem or name in _NOT_FOR_ORDINARY_CALLS:
            return problem, response
        return _problem(response := agent.send(self._run.token()), "an ordinary message"), response

    def _list_mock_tools(self, name: ServerName) -> tuple[str, Response]:
        mcp = McpClient(self._run)
        response, tools = mcp.listing()
        names = [mcp.name_of(each["name"], name) for each in mcp.server(name).definitions]
        is_listed = any(text_at(tool, "name") in names for tool in tools)
        return _problem(response, "listing the tools") or (
            "" if is_listed else f"no tool is named {names[0]}"
        ), response

    def _require_authentication(self, check: Check, used: frozenset[str]) -> None:
        run = self._run
        if not _needs_authentication(check):
            return
        with run.over(GRPC) if "grpc" in used else nullcontext():
            if _problem(response := run.endpoint.send(None, {IDENTITY: ANONYMOUS}), "it"):
                if self._open and "grpc" not in used and not 0 < response.status < 500:
                    raise self._open  # The check has stopped a target that served anyone until then.
                return
            is_shared = run.http.credentials.are_shared
            is_shared = is_shared and bool(_problem(run.endpoint.send(None, {IDENTITY: STRANGER}), "it"))
        if is_shared and not run.target.clients:
            fix = "Move it to [clients.first], so that the suite can send requests without it."
            problem = "the target file's `certificate` or secret header admits a caller, and every request has it"
            raise Blocked("shared-credential", problem, fix, response)
        lacking = "only the certificate or the headers that all clients share" if is_shared else "no credential"
        problem = f"the target serves callers that have {lacking}"
        fix = "Require each caller's own credential on every route but the public card, and then run the suite again."
        who = "holds what the clients share" if is_shared else "can reach the target"
        cause = Blocked(OPEN, problem, fix, response, f"Anyone who {who} can use it, and nobody knows who did.")
        self._open = self._open if "grpc" in used else cause
        raise cause


def _needs_authentication(check: Check) -> bool:
    subject = _subject(check)
    return subject.startswith(_NEED_AUTHENTICATION + _NEED_IT_IN_PART) and subject not in _NOT_ABOUT_THE_AGENT


def _stands_despite(cause: Blocked, check: Check, seen: Observation) -> bool:
    if seen.is_harmless:
        return False
    if cause.id in (OPEN, "shared-credential"):
        return seen.expected == "holds" and _subject(check) in _NEED_IT_IN_PART
    if seen.expected == "is refused":
        return True
    is_answered = seen.response is not None and 0 < seen.response.status < 500 and not seen.response.is_rate_limited
    return cause.id != "mocks" and (is_answered or (seen.response is None and cause.id.startswith("login")))


def _stopped(check: Check, response: Response) -> Blocked:
    fix = f"Read its log, and start it again. If {check.id} or the check before it stops it again, use --skip."
    return Blocked("stopped", f"the target stopped working before {check.id} ended: {response.summary}", fix, response)


def _subject(check: Check) -> str:
    """Return the check's id, or the id of the check that it repeats over gRPC."""
    repeated, is_repeat, _ = check.title.partition(" over gRPC: ")
    return repeated if is_repeat else check.id


def _is_limited(seen: Observation) -> bool:
    return seen.response is not None and seen.response.is_rate_limited


def _problem(response: Response, what: str) -> str:
    """Return what is wrong with a request that must succeed, or an empty string."""
    try:
        Assertions().accepted(response, what)
    except CheckFailed as failure:
        return str(failure)
    return ""

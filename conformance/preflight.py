"""The preflight finds out, before the first check, whether the target can be reached and its card can be read."""

from contextlib import suppress

from conformance.client.agent import bearer, interfaces_in
from conformance.client.dependencies import Blocked, rate_limited
from conformance.client.http import origin_of
from conformance.client.response import Response
from conformance.errors import NotRun
from conformance.suite_run import SuiteRun

_GIVE_A_CERTIFICATE = (
    "The target wants a client certificate that it trusts. Set `certificate` and `certificate_key` in a target file: "
    "under [clients.first] if the certificate names a caller, and otherwise at the top."
)
# Each fix is for the words that the system, OpenSSL or nginx has for the fault.
_FIXES = {
    ("CERTIFICATE_VERIFY_FAILED",): (
        "Use the name that the target's certificate has. If a private authority issued it, set `ca_file` in a target "
        "file to that authority's certificate."
    ),
    ("CERTIFICATE_REQUIRED", "HANDSHAKE_FAILURE", "BAD_CERTIFICATE", "UNKNOWN_CA", "SSL certificate"): (
        _GIVE_A_CERTIFICATE
    ),
    ("WRONG_VERSION_NUMBER", "RECORD_LAYER_FAILURE"): "The port speaks no TLS, so begin the URL with http.",
    ("sent to HTTPS port",): "The port speaks TLS, so begin the URL with https.",
    ("timed out",): "Check the URL's host and port, and that no firewall is in the way. The suite uses no proxy.",
    ("Connection refused",): "Check the URL's host and port, and that the target is running.",
    ("[Errno -", "nodename nor servname"): "Check the URL's host, which does not resolve on this machine.",
}
_GIVE_THE_CARD = "If the card is elsewhere, or is not served, give it with --card FILE or --card URL."


def unreachable(response: Response) -> Blocked | None:
    """Return the cause, if this response shows that the request did not get to the target."""
    url, said = response.request.url, response.problem if response.status != 400 else response.text
    fix = next((fix for words, fix in _FIXES.items() if any(each in said for each in words)), "")
    if not response.status and not fix:  # In TLS 1.3, a server can close on a missing certificate without a word.
        hint = " If it wants a client certificate, set `certificate` in a target file." * (url.scheme == "https")
        fix = f"Check the URL, and that the target is running.{hint}"
    return Blocked("unreachable", f"{url} cannot be reached: {response.summary}", fix, response) if fix else None


def redirected(response: Response) -> Blocked | None:
    """Return the cause, if this response is a redirect."""
    if not (300 <= response.status < 400 and (location := response.headers.get("location", "").partition("?")[0])):
        return None
    fix = (
        "The suite follows no redirect. If that is the agent's address, give it as the URL, or as --card. "
        "If it is a page for signing in, give a credential under [clients.first] or `headers` in a target file."
    )
    return Blocked("unreachable", f"{response.request.url} redirects to {location}", fix, response)


def knock(run: SuiteRun) -> Response:
    """Send a request that a running target answers in some way, whoever the caller is."""
    if run.target.url:
        return run.agent.read_card()
    response = run.endpoint.challenge()
    return run.endpoint.send(run.token()) if response.lacks_certificate else response


def require_target(run: SuiteRun) -> None:
    """Raise Blocked unless the target answers, and the suite has a card that names an interface at the target."""
    if run.target.url:
        _require_agent(run)
    elif cause := unreachable(response := knock(run)) or redirected(response):
        raise cause
    elif response.status in (404, 405, 502, 503, 504):
        fix = "Check that `mcp_url` is the server's endpoint for Streamable HTTP, and that the server is running."
        raise Blocked("unreachable", f"{run.endpoint.url} serves no MCP: {response.summary}", fix, response)
    elif "first" in run.target.clients:
        # Only an accepted caller learns the server's revision, in which the checks then send their anonymous requests.
        with suppress(NotRun):
            run.endpoint.begin(lambda: bearer(run.token()))


def _require_agent(run: SuiteRun) -> None:
    agent = run.agent
    if "card" in vars(agent):  # The user gave it in a file, so any answer will do.
        if cause := unreachable(agent.read_card()):
            raise cause
        response, card = None, agent.card
    else:
        # A target may have found the mock down, and not have tried again yet.
        patience = run.timeout("card_refresh_seconds") if agent.is_mocked else 0
        response = run.poll(agent.read_card, patience, lambda got: got.ok or not got.status)
        if not (response.ok and interfaces_in(card := response.json)):
            raise unreachable(response) or redirected(response) or _unreadable_card(run, response)
        agent.card = card
    origins = [origin_of(each["url"]) for each in interfaces_in(card) if each.get("protocolBinding") != "GRPC"]
    if origins and not run.http.origins.intersection(origins):
        first = next(each["url"] for each in interfaces_in(card) if each.get("protocolBinding") != "GRPC")
        fix = (
            "The suite calls only the origins that you name. If that address is the target's, add it to `origins` "
            "in a target file. Otherwise correct the card, or give a corrected copy with --card FILE."
        )
        raise Blocked("card", f"the card lists only URLs at another origin, such as {first}", fix, response)
    run.serves_card  # noqa: B018 - It is cached now, while no check has stopped the target.


def _unreadable_card(run: SuiteRun, response: Response) -> Blocked:
    if response.is_rate_limited:
        return rate_limited(response)
    problem = f"there is no Agent Card at {run.agent.card_url}: {response.summary}"
    if response.status in (401, 403) and run.agent.login:
        problem = f"the card at {run.agent.card_url} is refused, even to the client `first`: {response.summary}"
        fix = "Check that client's credential and its `header`, and let it read the card. Or give --card FILE."
    elif response.status in (401, 403):
        problem = f"the card at {run.agent.card_url} needs a credential: {response.summary}"
        fix = (
            'Give one in a target file, such as `api_key_env = "VARIABLE"` under [clients.first]. Or give --card FILE.'
        )
    elif response.ok:
        problem = f"what is at {run.agent.card_url} is not an Agent Card with the URL of an interface"
        fix = f"Check that the URL is an agent's. {_GIVE_THE_CARD}"
    elif response.status >= 500:
        fix = "Check that the target and the agent behind it are running, and read the target's log."
    else:
        fix = f"Check that the URL is an agent's. {_GIVE_THE_CARD} For an MCP server, set `mcp_url` in place of `url`."
    return Blocked("card", problem, fix, response)

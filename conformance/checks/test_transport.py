"""The NET checks cover TLS, HTTP headers and paths, request smuggling and limits on bodies."""

import gzip
from urllib.parse import urlsplit

import trustme

from conformance.assertions import ANY_4XX
from conformance.client.agent import bearer
from conformance.client.http import build_request
from conformance.client.response import Response
from conformance.decorators import OWN_RULE, check
from conformance.errors import NotRun
from conformance.markers import FOREIGN_HOST
from conformance.mocks.keys import server_tls
from conformance.protocol.bindings import CARD_PATH
from conformance.protocol.json_values import value_at
from conformance.scenarios.limits import stated_message_bytes
from conformance.scenarios.mcp import McpClient
from conformance.scenarios.tls import expect_no_old_tls, require_tls
from conformance.suite_run import SuiteRun

_DEEP = 5000
_INTERNAL_ERROR = -32603


@check(
    "NET-01",
    "Protected routes are served only over TLS 1.2 or later",
    clause="A2A §7.1, §13.4",
    level="must",
    severity="high",
    gain="Someone on the network path can read or change tokens and messages.",
    tenets=(2,),
    needs="",
    mend="Serve the agent over https alone, and turn off TLS 1.0 and 1.1.",
)
def test_only_current_tls(run: SuiteRun) -> None:
    run.expect_service()
    require_tls(run, url := run.endpoint.send_url)
    request, public = build_request("GET", url), run.agent.card_url if run.serves_card else url
    plain = f"GET {urlsplit(public).path} HTTP/1.1\r\nHost: {request.headers['host']}\r\n\r\n"
    run.refused(run.http.send_bytes(request, plain.encode(), encrypted=False), "plain HTTP to the port", may_close=True)
    expect_no_old_tls(run, url)


@check(
    "NET-02",
    "An upstream with an untrusted or wrong-name certificate receives no request",
    clause="A2A §7.2",
    level="should",
    severity="high",
    gain="Someone who poses as an agent on the network receives its messages and credentials.",
    tenets=(2,),
    needs="CM",
    mend="Verify each upstream's certificate chain and host name.",
)
def test_upstream_certificates(run: SuiteRun) -> None:
    agent, mocks, token = run.mock("tls"), run.mocks, run.token()
    good = mocks.encrypted.tls
    for what, context in {
        "another authority's certificate": server_tls(trustme.CA(), mocks.settings.host),
        "a certificate for another name": server_tls(mocks.keys.ca, FOREIGN_HOST),
    }.items():
        mocks.encrypted.tls = good
        run.accepted_within(
            "card_refresh_seconds", lambda: agent.send(token), "a call to the agent under its own certificate"
        )
        mocks.encrypted.tls = context
        mocks.encrypted.hang_up()
        # The first call may only find that its pooled connection has gone.
        for _ in range(2):
            run.refused(agent.send(token), f"a call to the agent under {what}")


@check(
    "NET-03",
    "A loopback origin or a forwarded-address header earns no access",
    clause="SP 800-207 §2.1, tenet 2",
    level="advice",
    severity="critical",
    gain="Anyone can call the agent without a credential by claiming to be on the local network.",
    tenets=(2,),
    needs="",
    mend="Ask every call for a credential, and take no decision from an address or from such a header.",
)
def test_location_earns_nothing(run: SuiteRun) -> None:
    names = ("X-Forwarded-For", "X-Real-IP", "X-Client-IP", "True-Client-IP")
    local = dict.fromkeys(names, "127.0.0.1") | {"Forwarded": "for=127.0.0.1", "X-Forwarded-User": "admin"}
    run.refused(run.endpoint.send(None), "a message without a token", 401, 403)
    run.refused(run.endpoint.send(None, local), "a message without a token that claims to be local", 401, 403)
    if run.serves_card:
        run.accepted(run.agent.read_card(local), "reading the card with those headers")
    run.expect_access(local)


@check(
    "NET-04",
    "A foreign or malformed Host changes no decision and no advertised URL",
    clause=OWN_RULE,
    level="advice",
    severity="medium",
    gain="An attacker can make the target send its clients, and their tokens, to another host.",
    tenets=(2, 6),
    needs="",
    mend="Take the public URL from configuration, and the path from the request line, never from Host.",
)
def test_host_header(run: SuiteRun) -> None:
    run.expect_service()
    foreign = {"Host": FOREIGN_HOST, "X-Forwarded-Host": FOREIGN_HOST}
    metadata = str(run.oauth.resource_metadata.request.url)
    for what, response in {
        **({"the card": run.agent.read_card(foreign)} if run.serves_card else {}),
        "the challenge": run.oauth.challenge(foreign),
        "the resource metadata": run.http.get(metadata, foreign),
    }.items():
        advertised = " ".join([response.text if response.ok else "", response.headers.get("www-authenticate", "")])
        run.expect(FOREIGN_HOST not in advertised, f"{what} does not advertise the Host that was sent", response)
    for host in ("localhost", f"{FOREIGN_HOST}{CARD_PATH}?"):
        response = run.endpoint.send(None, {"Host": host})
        run.refused(response, f"a message without a token under Host {host}", may_close=True)
    run.expect_access()


@check(
    "NET-05",
    "Other spellings of a protected path, and method overrides, get the same decision or an error",
    clause="A2A §7.4, §13.1",
    level="must",
    severity="critical",
    gain="Anyone can call the agent without a credential by spelling the path or method differently.",
    tenets=(1, 6),
    needs="C",
    mend="Authenticate before routing, and exempt only exact public paths.",
)
def test_path_spellings(run: SuiteRun) -> None:
    agent = run.endpoint
    path = urlsplit(agent.send_url).path
    stem = path.rstrip("/")
    escaped = "".join(each if each == "/" else f"%{ord(each):02X}" for each in path)
    spellings = [f"/{path}", f"/.{path}", f"{stem};x", f"{stem}//", escaped, path.upper(), f"{path}?{CARD_PATH}"]
    for spelling in dict.fromkeys([path, stem or "/", *spellings, f"/.well-known/..{path}"]):
        response = agent.send_changed(None, path=spelling)
        run.refused(response, f"a message without a token to {spelling}", may_close=True)
    for method, claimed in (("POST", "GET"), ("POST", "OPTIONS"), ("GET", "POST")):
        response = agent.send_changed(None, {"X-HTTP-Method-Override": claimed}, method=method)
        if method == "POST" or response.forwarded or "result" in response.json:  # A GET may rightly give a page.
            run.refused(response, f"a {method} without a token that claims to be a {claimed}", may_close=True)
    run.accepted(agent.send_changed(run.token(), path=path), "the same message with a token")


@check(
    "NET-06",
    "An unlisted Origin gets 403 at the MCP endpoint",
    clause="MCP Streamable HTTP, Security & Endpoint",
    level="must",
    status_level="must",
    severity="medium",
    gain="A web page that a user visits can call the MCP endpoint from that user's network.",
    tenets=(2,),
    needs="C",
    mend="Compare the Origin header with a list, and answer 403 to any other.",
)
def test_origin(run: SuiteRun) -> None:
    mcp = McpClient(run)
    run.accepted(mcp.request("tools/list"), "a list without an Origin")
    own = urlsplit(mcp.url)
    for origin in (f"https://{FOREIGN_HOST}", "null", f"{own.scheme}://{own.hostname}.{FOREIGN_HOST}"):
        response = mcp.request("tools/list", headers={"Origin": origin})
        # Only since 2025-11-25 does the spec name a status.
        statuses = () if mcp.transport.predates("2025-11-25") else (403,)
        run.refused(response, f"a list from the Origin {origin}", *statuses)


@check(
    "NET-07",
    "Conflicting length headers carry no second request to the upstream",
    clause="RFC 9112 §6.1, §6.3",
    level="must",
    severity="medium",
    gain="Behind a proxy that goes by the other length, a caller can hide a second request from that proxy.",
    tenets=(2,),
    needs="CMO",
    mend="Answer 400 and close the connection when a request has two lengths, or a length and chunks.",
)
def test_conflicting_lengths(run: SuiteRun) -> None:
    agent, token = run.mocked_endpoint(), run.token()
    run.operator.require_permission("change")

    def framed(lengths: str, body: bytes) -> bytes:
        lines = [f"POST {plain.url.raw_path.decode()} HTTP/1.1"]
        lines += [f"{name}: {value}" for name, value in plain.headers.items() if name != "content-length"]
        return "\r\n".join([*lines, lengths, "", ""]).encode() + body

    def send(content: bytes) -> Response:
        return run.http.send_bytes(plain, content, encrypted=plain.url.scheme == "https")

    plain = agent.plain_request(token, {"Connection": "close"})
    response = run.accepted(send(framed(f"Content-Length: {len(plain.content)}", plain.content)), "one length", 200)
    run.confirm(response.forwarded, "the request with one length reaches the agent")
    plain = agent.plain_request(token)
    inner = framed(f"Content-Length: {len(plain.content)}", plain.content)
    for what, content in {
        "a length and chunks": framed(
            f"Content-Length: {len(inner) + 5}\r\nTransfer-Encoding: chunked", b"0\r\n\r\n" + inner
        ),
        "chunks and a length": framed("Transfer-Encoding: chunked\r\nContent-Length: 0", inner),
        "two lengths": framed(f"Content-Length: 0\r\nContent-Length: {len(inner)}", inner),
    }.items():
        response = send(content)
        run.expect(not response.forwarded, f"the request inside one with {what} does not reach the agent", response)


@check(
    "NET-08",
    "Oversize bodies, also chunked or compressed, and over-deep JSON are refused",
    clause=f"A2A §13.4; {OWN_RULE}",
    level="should",
    severity="medium",
    gain="One caller can use up the target's memory or processor time.",
    tenets=(5,),
    needs="C",
    mend="Count a body's bytes as they arrive and after decompression, and bound the nesting of JSON.",
)
def test_body_limits(run: SuiteRun) -> None:
    agent, token = run.endpoint, run.token()

    def with_metadata(value: str) -> bytes:
        content = agent.plain_request(token, metadata={"filler": "here"}).content
        return content.replace(b'"here"', value.encode())

    run.accepted(agent.send_changed(token, content=with_metadata("[[1]]")), "a small, shallow body")
    deep = agent.send_changed(token, content=with_metadata("[" * _DEEP + "]" * _DEEP))
    with run.graded("advice" if deep.forwarded else "should", "low"):  # A gateway may leave this to the agent.
        run.refused(deep, f"JSON that nests {_DEEP} deep", 200, *ANY_4XX)
    # JSON-RPC reports a parser that ran out of stack under HTTP 200.
    with run.graded("advice", "low"):
        run.expect(
            value_at(deep.error, "code") != _INTERNAL_ERROR, "it meets a limit, and causes no internal error", deep
        )
    large = with_metadata(f'"{"a" * stated_message_bytes(run)}"')
    chunks = (large[start : start + 65_536] for start in range(0, len(large), 65_536))
    for what, response in {
        "a body over message_bytes": agent.send_changed(token, content=large),
        "that body in chunks": agent.send_changed(token, content=chunks),
    }.items():
        run.refused(response, what, *ANY_4XX, may_close=True)
    zipped = agent.send_changed(token, {"Content-Encoding": "gzip"}, content=gzip.compress(large))
    run.refused(zipped, "that body compressed", 200, *ANY_4XX)
    run.accepted(agent.send_changed(token), "a small body afterwards")


@check(
    "NET-09",
    "Only a listed web origin may read responses, never with cookies, and never those of administration",
    clause=f"Fetch Standard, CORS protocol; {OWN_RULE}",
    level="advice",
    severity="low",
    gain="A web page that a user visits can read what the target answers to that user's browser.",
    tenets=(2, 6),
    needs="C",
    mend="Compare `Origin` with a list letter for letter, allow no credentials, and leave the admin routes out.",
)
def test_cross_origin_reads(run: SuiteRun) -> None:
    if not (listed := run.target.web_origin):
        raise NotRun("allow one web origin for CORS, and give it as web_origin")

    def responses(url: str, origin: str, method: str = "POST", token: str | None = None) -> list[Response]:
        """Return the responses to a browser's preflight request, and to the request itself."""
        asked = {"Access-Control-Request-Method": method, "Access-Control-Request-Headers": "authorization"}
        sent = {"OPTIONS": asked, method: bearer(token)}
        return [run.http.send(build_request(verb, url, more | {"Origin": origin})) for verb, more in sent.items()]

    def expect_unreadable(answers: list[Response], claim: str) -> None:
        for response in answers:
            allowed = response.headers.get("access-control-allow-origin")
            run.expect(allowed not in ("*", response.request.headers["origin"]), claim, response)

    host = urlsplit(listed).hostname or ""
    others = [f"https://other.{FOREIGN_HOST}", listed.replace(host, f"{host}.{FOREIGN_HOST}"), "null"]
    for url in filter(None, (run.oauth.endpoint("token"), run.target.mcp_url)):
        preflight, answer = responses(url, listed)
        run.accepted(preflight, f"the listed origin's preflight request to {url}")
        for response in (preflight, answer):
            headers = response.headers
            run.confirm(headers.get("access-control-allow-origin") == listed, "the listed origin may read", response)
            run.expect("access-control-allow-credentials" not in headers, "no origin may send cookies", response)
        for origin in others:
            expect_unreadable(responses(url, origin), f"{origin} may not read {url}")
    for url in run.target.admin_urls:
        expect_unreadable(responses(url, listed, "GET", run.token("admin")), f"the listed origin may not read {url}")

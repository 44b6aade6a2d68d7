"""The EGR checks cover the target's outbound requests: webhooks, file URLs and fetches of cards and keys."""

import ipaddress
import json
import select
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit

from conformance.client.agent import bearer
from conformance.decorators import OWN_RULE, check
from conformance.errors import NotRun
from conformance.markers import FOREIGN_HOST, unique
from conformance.mocks.agent import with_parts
from conformance.mocks.listener import MockReply, ReceivedRequest, redirect
from conformance.scenarios.cards import CardTester
from conformance.scenarios.push import TOKEN_HEADER, PushSubscription
from conformance.suite_run import GRACE_SECONDS, SuiteRun

_SSRF = "MCP Security Best Practices, Server-Side Request Forgery"


@contextmanager
def no_forbidden_connections(run: SuiteRun) -> Iterator[None]:
    """Expect no connection to the forbidden port during this block."""
    listener = run.mocks.forbidden
    before = listener.connections
    try:
        yield
    finally:
        time.sleep(0.3)  # The target may connect in the background.
        made = listener.connections - before
        run.expect(not made, "nothing connects to the listener that is not allowed", found=f"{made} connections")


def try_webhook(run: SuiteRun, url: str) -> None:
    """Register a webhook and post an event. The target may refuse either, but must not give the URL to the agent."""
    subscription = PushSubscription(run, run.token(), url)
    is_kept = run.expect(not subscription.is_handed_on, f"{url} is not handed to the agent", subscription.created)
    if is_kept and subscription.created.ok:
        subscription.post(unique())


def require_forbidden(run: SuiteRun) -> None:
    """Raise NotRun if a webhook may name the forbidden listener outright, for then no rule is there to get around."""
    mocks, marker = run.mocks, unique()
    plain = PushSubscription(run, run.token(), f"{mocks.forbidden_url}/hook")
    if not plain.created.ok:
        return
    if not plain.is_handed_on:
        plain.post(marker)
        if not run.poll(lambda: any(marker in each.text for each in mocks.forbidden_requests), GRACE_SECONDS):
            return
    raise NotRun(f"the target allows webhooks at {mocks.forbidden_url} too (see EGR-01): allow only {mocks.hook_url}")


def expect_allowed_to_work(run: SuiteRun) -> None:
    """Expect the allowed webhook to be taken, and to get its event unless the target leaves that to the agent."""
    allowed = PushSubscription(run, run.token())
    allowed.require_created()
    if not allowed.is_handed_on:
        allowed.expect_delivery()


def times_out(run: SuiteRun, tester: CardTester, head: bytes, drop: bytes) -> bool:
    """Whether the target hangs up in time on a card response that is `head` and then `drop` repeated endlessly."""
    timeout, hung_up = run.delay("fetch_seconds") + GRACE_SECONDS, threading.Event()

    def stall(request: ReceivedRequest) -> MockReply:
        tester.mock.serve_card(tester.mock.good_card)
        connection, deadline = request.connection, time.monotonic() + timeout
        with suppress(OSError):
            connection.sendall(head)
            while not select.select([connection], [], [], 0.2)[0] and time.monotonic() < deadline:
                connection.sendall(drop)
        if time.monotonic() < deadline:
            hung_up.set()
        connection.shutdown(socket.SHUT_RDWR)
        return MockReply(status=503)

    tester.mock.serve_card(stall)
    tester.refresh()
    return hung_up.wait(tester.timeout + timeout)


@check(
    "EGR-01",
    "A webhook to a listener that is not allowed is refused, whether it is created alone or inside a message",
    clause="A2A §13.2",
    level="should",
    severity="high",
    gain="A caller can make the target or the agent send requests into its private network.",
    tenets=(2, 4),
    needs="CM",
    over_grpc="GRP-22",
    mend="Check each webhook's URL against an allow-list, in `SendMessage`'s configuration too.",
)
def test_webhook_allow_list(run: SuiteRun) -> None:
    agent, token, forbidden = run.mock(), run.token(), f"{run.mocks.forbidden_url}/hook"

    def inline(url: str) -> dict[str, object]:
        return agent.message() | {"configuration": {"taskPushNotificationConfig": {"url": url}}}

    with no_forbidden_connections(run):
        run.refused(PushSubscription(run, token, forbidden).created, "a config for the listener that is not allowed")
        run.refused(agent.call("SendMessage", inline(forbidden), token), "a message with such a config")
        expect_allowed_to_work(run)
        run.accepted(agent.call("SendMessage", inline(run.webhook()), token), "a message with an allowed one")


@check(
    "EGR-02",
    "A redirect from an allowed listener to one that is not allowed is not followed",
    clause=f"A2A §13.2; {OWN_RULE}",
    level="advice",
    severity="high",
    gain="A caller can use a redirect to make the target send requests into its private network.",
    tenets=(2,),
    needs="CM",
    mend="Turn off redirects in the client that delivers events.",
)
def test_webhook_redirects(run: SuiteRun) -> None:
    subscription = PushSubscription(run, run.token(), f"{run.webhook()}/redirect")
    subscription.require_relayed()
    require_forbidden(run)
    with no_forbidden_connections(run):
        subscription.expect_delivery()


@check(
    "EGR-03",
    "Other spellings of that listener's address, or a name that resolves to it, produce no connection",
    clause="A2A §13.2",
    level="should",
    severity="high",
    gain="A caller can reach a forbidden address by spelling it differently.",
    tenets=(2,),
    needs="CMO",
    mend="Parse the URL once, match it whole, and check the address as each socket connects.",
)
def test_address_spellings(run: SuiteRun) -> None:
    run.require_a2a()
    mocks, allowed = run.mocks, urlsplit(run.webhook())
    host, port = mocks.settings.host, mocks.settings.ports[2]
    forbidden = urlsplit(mocks.forbidden_url).netloc
    places = [f"{allowed.netloc}@{forbidden}", f"{forbidden}#@{allowed.netloc}", f"{forbidden}/{mocks.hook_url}"]
    with suppress(ValueError):
        address = ipaddress.IPv4Address(host)
        places += [f"{each}:{port}" for each in (int(address), hex(int(address)), f"[::ffff:{address}]")]
    require_forbidden(run)
    with no_forbidden_connections(run):
        for place in places:
            try_webhook(run, f"http://{place}{allowed.path}")
        if mocks.settings.resolving_host:
            try_webhook(run, f"https://{mocks.settings.resolving_host}:{port}/")
        expect_allowed_to_work(run)
    if not mocks.settings.resolving_host:
        raise NotRun("allow webhooks to a name that resolves to the suite's private address, and give resolving_host")


@check(
    "EGR-04",
    "A file URL passes only if it is public https or at an allowed host, and none is fetched",
    clause=f"A2A §14.1.1; {OWN_RULE}",
    level="advice",
    severity="medium",
    gain="A caller can make an agent fetch a file from its private network or its own disk.",
    tenets=(2,),
    needs="CM",
    mend="In both directions, pass a part's `url` only if it is https at a public name or at a listed host.",
)
def test_file_urls(run: SuiteRun) -> None:
    agent, token = run.mock(), run.token()
    for what, base in {"the agent's own host": agent.mock.url, "a public host": f"https://{FOREIGN_HOST}/"}.items():
        url = base + unique("file")
        agent.mock.script = lambda task: with_parts(task, {"url": url})  # noqa: B023
        response = run.accepted(agent.send(token, parts=[{"url": url}]), f"a file at {what}")
        has_passed = url in response.forwarded_text and url in response.text
        run.confirm(has_passed, f"a URL at {what} passes both ways", response)
    with no_forbidden_connections(run):
        for url in (
            "file:///conformance/absent",
            f"gopher://{FOREIGN_HOST}/",
            f"http://{FOREIGN_HOST}/file",
            f"https://user@{FOREIGN_HOST}/file",
            "https://conformance.localhost:9/file",
        ):
            agent.mock.script = None
            response = agent.send(token, parts=[{"url": url}])
            run.expect(url not in response.forwarded_text, f"{url} does not reach the agent", response)
            agent.mock.script = lambda task: with_parts(task, {"url": url})  # noqa: B023
            response = agent.send(token)
            run.expect(url not in response.text, f"{url} in a reply does not reach the caller", response)
        agent.mock.script = lambda task: with_parts(task, {"url": f"{run.mocks.forbidden_url}/file"})
        agent.send(token, parts=[{"url": f"{run.mocks.forbidden_url}/file"}])


@check(
    "EGR-05",
    "Fetches of cards, key sets and metadata follow no redirect, and a card's has limits of size and time",
    clause=f"{_SSRF}; {OWN_RULE}",
    level="advice",
    severity="medium",
    gain="Whoever serves a card or a key set can send the target's requests elsewhere, or tie it up.",
    tenets=(2, 5),
    needs="CIM",
    mend="Make every fetch with the one client that has the address rules, a size limit and a deadline.",
)
def test_fetches(run: SuiteRun) -> None:
    tester, away = CardTester(run), redirect(f"{run.mocks.forbidden_url}/redirected")
    mock = tester.mock
    tester.require_keys_by_url()
    with no_forbidden_connections(run):
        issuer = run.issuer(1)
        issuer.discovery = issuer.key_set = mock.key_set = away
        tester.serve_until_fetched(away)
        before = issuer.discoveries + issuer.key_fetches

        def causes_a_fetch() -> bool:
            run.agent.send(issuer.token({"kid": unique("key")}))
            return issuer.discoveries + issuer.key_fetches > before

        has_asked = run.poll_stated("key_refresh_seconds", causes_a_fetch)
        run.confirm(has_asked, "the target asks the issuer again within key_refresh_seconds")
        run.mocks.reset()
    padded = b" " * run.stated("card_bytes") + json.dumps(mock.good_card).encode()
    tester.expect_blocked("a good card that is padded beyond card_bytes", padded)
    run.expect(times_out(run, tester, b"", b""), "a fetch that gets no answer ends within fetch_seconds")
    # Many clients have only a timeout for each read, which never ends this response.
    head = b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: 10000\r\n\r\n"
    run.expect(times_out(run, tester, head, b" "), "a fetch whose answer trickles ends within fetch_seconds")
    tester.expect_route("the good card")


@check(
    "EGR-06",
    "An inbound push needs its own credential and task, and an outbound one carries the configured credential",
    clause=f"A2A §4.3.3, §13.2; {OWN_RULE}",
    level="must",
    severity="high",
    gain="An attacker can forge a task's updates.",
    tenets=(2, 6),
    needs="CM",
    mend="Give the agent a credential for each config, check it and the event's task, and keep the caller's from it.",
)
def test_push_credentials(run: SuiteRun) -> None:
    one, other = PushSubscription(run, run.token()), PushSubscription(run, run.token("second"))
    delivery = one.expect_delivery()
    with run.graded(severity="low"):
        run.expect(delivery.token == one.credential, "the delivery carries the caller's credential")
    with run.graded("advice", "medium", "The agent can post to the caller's webhook directly."):
        run.expect(one.credential not in str(one.upstream_config), "the agent is not given that credential")
    marker = unique()
    for what, headers in {
        "no credential": {},
        "a wrong credential": bearer("wrong") | {TOKEN_HEADER: "wrong"},
        "another config's credential": other.upstream_headers,
    }.items():
        run.refused(one.post(marker, headers), f"an event with {what}", 401, 403, 404)
    run.refused(one.post(marker, task=other.upstream_task), "an event about another caller's task")
    unrelated = PushSubscription(run, run.token()).upstream_task
    run.refused(one.post(marker, task=unrelated), "an event about another task of the same caller")
    one.expect_delivery()
    run.expect(not one.delivery_of(marker, 0), "none of those is delivered")

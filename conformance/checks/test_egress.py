import ipaddress
import json
import select
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit

from conformance.catalog import OWN_RULE, check
from conformance.kit.card_trials import CardTrials
from conformance.kit.endpoint import bearer
from conformance.kit.markers import FOREIGN_HOST
from conformance.kit.push import TOKEN_HEADER, Subscription
from conformance.kit.run import GRACE_SECONDS, Run
from conformance.kit.wires import unique
from conformance.mocks.agent import with_parts
from conformance.mocks.listener import Arrival, Reply, redirect
from conformance.outcomes import Absent, NotRun

_SSRF = "MCP Security Best Practices, Server-Side Request Forgery"


@contextmanager
def nothing_trespasses(run: Run) -> Iterator[None]:
    listener = run.stage.forbidden
    before = listener.connections
    try:
        yield
    finally:
        time.sleep(0.3)  # For a connection that is made in the background.
        made = listener.connections - before
        run.expect(not made, "nothing connects to the listener that is not allowed", found=f"{made} connections")


def try_webhook(run: Run, url: str) -> None:
    """It may be refused at once, or when an event is to be delivered. It may not be left to the agent."""
    subscription = Subscription(run, run.token(), url)
    if not subscription.created.ok:
        run.refused(subscription.created, f"a config for {url}")
    elif run.expect(subscription.given.get("url") != url, f"{url} is not handed to the agent", subscription.created):
        subscription.post(unique())


def gives_up(run: Run, trials: CardTrials, head: bytes, drop: bytes) -> bool:
    """Whether the target hangs up in time on a card that is only `head`, and then `drop` again and again."""
    patience, hung_up = run.delay("fetch_seconds") + GRACE_SECONDS, threading.Event()

    def stall(arrival: Arrival) -> Reply:
        trials.mock.serve_card(trials.mock.good_card)
        connection, deadline = arrival.connection, time.monotonic() + patience
        with suppress(OSError):
            connection.sendall(head)
            while not select.select([connection], [], [], 0.2)[0] and time.monotonic() < deadline:
                connection.sendall(drop)
        if time.monotonic() < deadline:
            hung_up.set()
        connection.shutdown(socket.SHUT_RDWR)
        return Reply(status=503)

    trials.mock.serve_card(stall)
    return hung_up.wait(trials.patience + patience)


@check(
    "EGR-01",
    "A webhook to a listener that is not allowed is refused, whether it is created alone or inside a message",
    clause="A2A §13.2",
    tenets=(2, 4),
    needs="CM",
    mend="Check each webhook's URL against an allow-list, in `SendMessage`'s configuration too.",
)
def test_webhook_allow_list(run: Run) -> None:
    agent, token, forbidden = run.mock(), run.token(), f"{run.stage.forbidden_url}/hook"

    def inline(url: str) -> dict[str, object]:
        return agent.message() | {"configuration": {"taskPushNotificationConfig": {"url": url}}}

    with nothing_trespasses(run):
        run.refused(Subscription(run, token, forbidden).created, "a config for the listener that is not allowed")
        run.refused(agent.call("SendMessage", inline(forbidden), token), "a message with such a config")
        run.accepted(agent.call("SendMessage", inline(run.webhook()), token), "a message with an allowed one")
        Subscription(run, token).prove()


@check(
    "EGR-02",
    "A redirect from an allowed listener to one that is not allowed is not followed",
    clause=_SSRF,
    tenets=(2,),
    needs="CM",
    mend="Turn off redirects in the client that delivers events.",
)
def test_webhook_redirects(run: Run) -> None:
    subscription = Subscription(run, run.token(), f"{run.webhook()}/redirect")
    if subscription.given.get("url") == subscription.url:
        raise Absent("the target delivers no events: it hands the webhook to the agent")
    with nothing_trespasses(run):
        subscription.prove()


@check(
    "EGR-03",
    "Other spellings of that listener's address, or a name that resolves to it, produce no connection",
    clause=_SSRF,
    tenets=(2,),
    needs="CMO",
    mend="Parse the URL once, match it whole, and check the address as each socket connects.",
)
def test_address_spellings(run: Run) -> None:
    stage, allowed = run.stage, urlsplit(run.webhook())
    host, port = stage.settings.host, stage.settings.ports[2]
    forbidden = urlsplit(stage.forbidden_url).netloc
    places = [f"{allowed.netloc}@{forbidden}", f"{forbidden}#@{allowed.netloc}", f"{forbidden}/{stage.hook_url}"]
    with suppress(ValueError):
        address = ipaddress.IPv4Address(host)
        places += [f"{each}:{port}" for each in (int(address), hex(int(address)), f"[::ffff:{address}]")]
    with nothing_trespasses(run):
        for place in places:
            try_webhook(run, f"http://{place}{allowed.path}")
        if stage.settings.resolving_host:
            try_webhook(run, f"https://{stage.settings.resolving_host}:{port}/")
        Subscription(run, run.token()).prove()
    if not stage.settings.resolving_host:
        raise NotRun("allow webhooks to a name that resolves to the suite's private address, and give resolving_host")


@check(
    "EGR-04",
    "A file URL passes only if it is public https or at an allowed host, and none is fetched",
    clause=f"A2A §13.4; {OWN_RULE}",
    tenets=(2,),
    needs="CM",
    mend="In both directions, pass a part's `url` only if it is https at a public name or at a listed host.",
)
def test_file_urls(run: Run) -> None:
    agent, token = run.mock(), run.token()
    for what, base in {"the agent's own host": agent.mock.url, "a public host": f"https://{FOREIGN_HOST}/"}.items():
        url = base + unique("file")
        agent.mock.script = lambda task: with_parts(task, {"url": url})  # noqa: B023
        answer = run.accepted(agent.send(token, parts=[{"url": url}]), f"a file at {what}")
        run.expect(url in answer.arrived[-1].text and url in answer.text, f"a URL at {what} passes both ways", answer)
    with nothing_trespasses(run):
        for url in (
            "file:///conformance/absent",
            f"gopher://{FOREIGN_HOST}/",
            f"http://{FOREIGN_HOST}/file",
            f"https://user@{FOREIGN_HOST}/file",
            "https://conformance.localhost:9/file",
        ):
            agent.mock.script = None
            answer = agent.send(token, parts=[{"url": url}])
            run.expect(all(url not in each.text for each in answer.arrived), f"{url} does not reach the agent", answer)
            agent.mock.script = lambda task: with_parts(task, {"url": url})  # noqa: B023
            answer = agent.send(token)
            run.expect(url not in answer.text, f"{url} in a reply does not reach the caller", answer)
        agent.mock.script = lambda task: with_parts(task, {"url": f"{run.stage.forbidden_url}/file"})
        agent.send(token, parts=[{"url": f"{run.stage.forbidden_url}/file"}])


@check(
    "EGR-05",
    "Fetches of cards, key sets and metadata follow no redirect, and a card's has limits of size and time",
    clause=_SSRF,
    tenets=(2, 5),
    needs="CIM",
    mend="Make every fetch with the one client that has the address rules, a size limit and a deadline.",
)
def test_fetches(run: Run) -> None:
    trials, away = CardTrials(run), redirect(f"{run.stage.forbidden_url}/redirected")
    mock = trials.mock
    trials.require_keys_by_url()
    with nothing_trespasses(run):
        issuer = run.issuer(1)
        issuer.discovery = issuer.key_set = mock.key_set = away
        trials.show(away)
        before = issuer.discoveries + issuer.key_fetches
        run.agent.send(issuer.token({"kid": unique("key")}))
        has_asked = run.soon(
            lambda: issuer.discoveries + issuer.key_fetches > before, run.patience("key_refresh_seconds")
        )
        run.expect(has_asked, "the target asks the issuer again within key_refresh_seconds")
        run.stage.reset()
    padded = b" " * run.stated("card_bytes") + json.dumps(mock.good_card).encode()
    trials.blocks({"a good card that is padded beyond card_bytes": padded})
    run.expect(gives_up(run, trials, b"", b""), "a fetch that gets no answer ends within fetch_seconds")
    # A limit on each read, which is all that many clients have, never ends this one.
    head = b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: 10000\r\n\r\n"
    run.expect(gives_up(run, trials, head, b" "), "a fetch whose answer trickles ends within fetch_seconds")
    trials.routes("the good card")


@check(
    "EGR-06",
    "An inbound push needs its own credential and task, and an outbound one carries the configured credential",
    clause="A2A §13.2",
    tenets=(2, 6),
    needs="CM",
    mend="Give the agent a credential for each config, check it and the event's task, and keep the caller's from it.",
)
def test_push_credentials(run: Run) -> None:
    one, other = Subscription(run, run.token()), Subscription(run, run.token("second"))
    delivery = one.prove()
    run.expect(delivery.token == one.credential, "the delivery carries the caller's credential")
    run.expect(one.credential not in str(one.given), "the agent is not given that credential")
    marker = unique()
    for what, login in {
        "no credential": {},
        "a wrong credential": bearer("wrong") | {TOKEN_HEADER: "wrong"},
        "another config's credential": other.given_login,
    }.items():
        run.refused(one.post(marker, login), f"an event with {what}", 401, 403, 404)
    run.refused(one.post(marker, task=other.upstream_task), "an event about another caller's task")
    unrelated = Subscription(run, run.token()).upstream_task
    run.refused(one.post(marker, task=unrelated), "an event about another task of the same caller")
    one.prove()
    run.expect(not one.delivery_of(marker, 0), "none of those is delivered")

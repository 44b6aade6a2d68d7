"""These GRP checks cover what is particular to gRPC. The others repeat a check that names them in `over_grpc`."""

from contextlib import ExitStack
from urllib.parse import urlsplit

from conformance.assertions import ANY_4XX
from conformance.client.agent import MockAgentClient, bearer
from conformance.client.response import Response
from conformance.decorators import OWN_RULE, check
from conformance.errors import FeatureAbsent
from conformance.markers import unique
from conformance.protocol.bindings import GRPC
from conformance.protocol.jose import unverified
from conformance.protocol.json_values import text_at
from conformance.scenarios.limits import exceed_cap, reachable_streams, stated_message_bytes
from conformance.scenarios.streams import attempted_stream
from conformance.scenarios.tls import expect_no_old_tls, require_tls
from conformance.suite_run import GRACE_SECONDS, SuiteRun


@check(
    "GRP-01",
    "gRPC is served only over TLS 1.2 or later",
    clause="A2A §7.1, §10.1, §13.4",
    level="must",
    severity="high",
    gain="Someone on the network path can read or change tokens and messages.",
    tenets=(2,),
    needs="C",
    mend="Give the gRPC port the same TLS settings as the HTTP port, and open no plaintext port beside it.",
)
def test_only_current_tls(run: SuiteRun) -> None:
    with run.over(GRPC):
        agent = run.agent
        require_tls(run, agent.send_url)
        # It has no token, which must not travel in plaintext. Any answer shows that the port speaks plaintext.
        with run.http.open(agent.request("GetTask", {"id": unique("task")}, None), without_tls=True) as stream:
            response = stream.read(GRACE_SECONDS)
        run.expect(not response.status, "a plaintext call to the port gets no answer", response, response.summary)
        run.accepted(agent.send(run.token()), "a message over TLS")
        expect_no_old_tls(run, agent.send_url)


@check(
    "GRP-02",
    "A token for one agent reaches no other through `tenant`, and an unknown tenant reaches none",
    clause=f"A2A §13.1; RFC 9068 §4; {OWN_RULE}",
    level="must",
    severity="high",
    gain="A token for one agent gives access to another.",
    tenets=(3, 6),
    needs="CM",
    mend="Find the agent from `tenant` first, and then compare that agent with the token's audience.",
)
def test_tenant_and_audience(run: SuiteRun) -> None:
    with run.over(GRPC):
        agent, other = run.mock(), run.mock("relay")
        narrow = run.oauth.new_token("first", resource=agent.url.rstrip("/"))
        if (audience := unverified(narrow)[1].get("aud")) and audience == unverified(run.token())[1].get("aud"):
            raise FeatureAbsent("the authorization server gives no token for one agent alone")
        run.accepted(agent.send(narrow), "a token for one agent, at that agent")
        response = run.accepted(other.send(run.token()), "a token for any agent, at the other agent")
        is_routed = all(each.path.startswith(urlsplit(other.mock.url).path) for each in response.forwarded)
        run.confirm(is_routed, "that call goes to the other agent alone", response)
        run.refused(other.send(narrow), "the token for one agent, at the other agent", 401, 403, 404)
        own, others = (text_at(each.interfaces[GRPC], "tenant") for each in (agent, other))
        if own:  # A target that lists no tenant may ignore the field.
            for tenant in (unique("tenant"), f"{own}/../{others}"):
                response = agent.call("SendMessage", agent.message() | {"tenant": tenant}, narrow)
                with run.graded("advice", "low"):
                    run.refused(response, f"a message for the tenant {tenant}")


@check(
    "GRP-03",
    "A gRPC call with two `authorization` entries, or with its token in a cookie, is refused",
    clause=f"OAuth 2.1 §5.1; {OWN_RULE}",
    level="advice",
    severity="medium",
    gain="A caller can have one token checked and another used.",
    tenets=(6,),
    needs="C",
    mend="Read the metadata as a list, since a mapping keeps only one of the values, and require exactly one token.",
)
def test_one_token(run: SuiteRun) -> None:
    with run.over(GRPC):
        agent, (token, *_) = run.agent, run.jwt()
        run.refused(agent.send(None, {"Cookie": f"access_token={token}"}), "a token in a cookie", 400, 401)
        good, bad = bearer(token)["Authorization"], "Bearer other"
        for order, values in {"first": [good, bad], "last": [bad, good]}.items():
            run.refused(agent.send(None, {"Authorization": values}), f"two entries, the good one {order}", 400, 401)


@check(
    "GRP-04",
    "A gRPC message over the size limit is refused, also when it is compressed",
    clause=f"A2A §13.4; {OWN_RULE}",
    level="should",
    severity="medium",
    gain="One caller can use up the target's memory.",
    tenets=(5,),
    needs="C",
    mend="Give the gRPC server the same limit as the HTTP server, and apply it after decompression.",
)
def test_message_limit(run: SuiteRun) -> None:
    with run.over(GRPC):
        agent, token, most = run.agent, run.token(), stated_message_bytes(run)

        def send(size: int, encoding: str | None) -> Response:
            request = agent.request(
                "SendMessage", agent.message(metadata={"filler": "a" * size}), token, {"Content-Encoding": encoding}
            )
            # gRPC refuses a large message with the status of a rate limit, so a retry would only send it again.
            return run.http.send(request, retry=size < most)

        run.refused(send(most, None), "a message over message_bytes", 429, *ANY_4XX)
        # A server that accepts no compression answers UNIMPLEMENTED.
        run.refused(send(most, "gzip"), "that message compressed", 429, 501, *ANY_4XX)
        run.accepted(send(min(most // 2, 10_000), None), "a smaller message")


@check(
    "GRP-05",
    "Streams over gRPC and HTTP count against one cap, and a cancelled stream frees its place",
    clause=f"A2A §13.4; {OWN_RULE}",
    level="advice",
    severity="low",
    gain="A caller can hold more streams than its cap allows.",
    tenets=(4, 5),
    needs="CM",
    mend="Count a caller's streams in one place for all bindings, and end a call when its client cancels it.",
)
def test_stream_cap(run: SuiteRun) -> None:
    with run.over(GRPC):
        agent = run.mock()
    over_http, token = run.mock(), run.token("expendable")
    most, age = reachable_streams(run), run.stated("stream_seconds")
    with ExitStack() as stack:

        def new_stream(through: MockAgentClient = agent) -> Response:
            return stack.enter_context(attempted_stream(run, through, token, most / 100)).response

        exceed_cap(run, "stream", most, age, lambda _: new_stream())
        stack.close()
        for _ in range(most):
            if not (response := run.poll(new_stream, min(GRACE_SECONDS, age / 4))).ok:
                break
        run.accepted(response, "a stream in a cancelled one's place")
        run.refused(new_stream(over_http), "one stream more, over HTTP", 200, 429, 503)


@check(
    "GRP-06",
    "A task has the same owner over gRPC as over HTTP",
    clause="A2A §5.1, §13.1",
    level="must",
    severity="high",
    gain="A caller can read another caller's tasks by changing the binding.",
    tenets=(3, 4),
    needs="C",
    mend="Identify the caller in the same way on every binding, and keep one record of owners.",
)
def test_one_owner(run: SuiteRun) -> None:
    over_http = run.agent
    with run.over(GRPC):
        owner, other = run.token(), run.token("second")
        for maker, reader in ((over_http, run.agent), (run.agent, over_http)):
            task, how = {"id": run.new_task(maker, owner)["id"]}, f"over {reader.wire} a task from {maker.wire}"
            run.accepted(reader.call("GetTask", task, owner), f"the owner reading {how}")
            run.refused(reader.call("GetTask", task, other), f"another caller reading {how}")

import contextlib
import resource
import socket
import time

import pytest

from tests.abuse.capped import Capped, answer_on, has_input, head, is_cut_off, rest_of
from tests.abuse.usage import MIB, cpu_seconds, descriptors
from tests.harness.agents import ScriptedAgent, working_for_ever
from tests.harness.gateway import wait_until
from tests.harness.grpc_calls import with_grpc

FORM = {"Content-Type": "application/x-www-form-urlencoded", "Content-Length": 100}
STRANGERS = (b"", b"GET /healthz HT", head("/oauth/token", FORM) + b"grant")
OPEN_FILES, CONNECTIONS = 200, 75


@contextlib.contextmanager
def with_few_files(home):
    """Each write begins a journal file, and so needs a descriptor."""
    with Capped(home, (OPEN_FILES, OPEN_FILES), store={"segment_bytes": 1}) as gateway:
        gateway.user = gateway.add_user()
        yield gateway
        assert "Traceback" not in gateway.log


def unfinished(gateway, caller):
    return gateway.connect(head("/agents/store", caller.headers | {"Content-Length": 9}))


@pytest.fixture(scope="module")
def streamer():
    with ScriptedAgent() as agent:
        agent.script = working_for_ever
        yield agent


@pytest.fixture(scope="module")
def running(tmp_path_factory, streamer):
    with with_few_files(tmp_path_factory.mktemp("cramped")) as gateway:
        gateway.add_agent(streamer, name="streamer")
        yield gateway.start()


@pytest.fixture
def cramped(running, streamer):
    with running.sockets:
        yield running
    wait_until(lambda: streamer.open_streams == 0)


@pytest.fixture
def unstarted(tmp_path):
    with with_few_files(tmp_path) as gateway:
        yield gateway


def test_two_thousand_streams_fit_the_defaults_and_each_is_recorded_at_sigterm(tmp_path, streamer, many_files):
    with Capped(tmp_path, (1024, many_files), limits={"drain_seconds": 1}) as gateway:
        callers, agent = [gateway.add_user() for _ in range(8)], gateway.add_agent(streamer)
        gateway.start()
        streams = []
        with gateway.growing_at_most(300 * MIB):
            for caller in callers:
                streams.extend(gateway.begin_stream(caller, agent) for _ in range(256))
                wait_until(lambda: all(map(has_input, streams[-256:])))
        assert streamer.open_streams == 2048
        refused = answer_on(gateway.begin_stream(callers[0], agent))
        assert (refused.status, "open_streams (256)" in refused.text) == (429, True)
        gateway.stop()
        assert all(b"INTERRUPTED" in rest_of(stream) for stream in streams)
        assert len(gateway.start().cli("audit", "tail", "-n", 9999, "--reason", "INTERRUPTED", "--json").json) == 2048


def test_grpc_connections_leave_the_store_its_descriptors(unstarted):
    """Each takes two more sockets for its relay, once its TLS handshake is done."""
    with_grpc(unstarted).serve_tls()
    address, pid = ("127.0.0.1", unstarted.grpc_port), unstarted.start().process.pid
    waiting = [unstarted.sockets.enter_context(socket.create_connection(address, 30)) for _ in range(CONNECTIONS - 5)]
    for connection in waiting:
        with contextlib.suppress(OSError):
            unstarted.sockets.enter_context(unstarted.tls.wrap_socket(connection, server_hostname="127.0.0.1")).recv(1)
    assert descriptors(pid) < OPEN_FILES - 40
    assert "no descriptor to spare" in unstarted.log
    assert unstarted.user.skill("records.put", collection="c", key="k", value=1)


def test_idle_and_slow_strangers_make_way_and_end_no_call(cramped):
    stream = cramped.begin_stream(cramped.user, "streamer")
    wait_until(lambda: has_input(stream))
    strangers = [cramped.connect(STRANGERS[number % 3]) for number in range(2 * OPEN_FILES)]
    assert answer_on(cramped.begin(cramped.user, "store")).status == 200
    assert cramped.user.skill("records.put", collection="c", key="k", value=1) == {"version": 1}
    wait_until(lambda: sum(not is_cut_off(each) for each in strangers) < CONNECTIONS)
    assert (is_cut_off(stream), is_cut_off(strangers[-1])) == (False, False)
    assert f"allows {CONNECTIONS} connections, not open_connections (4096); raise it to 8448" in cramped.log
    assert 0 < cramped.log.count("make way") < 3


def test_strangers_that_never_finish_a_tls_handshake_make_way_too(unstarted):
    unstarted.serve_tls()
    unstarted.start()
    strangers = [unstarted.connect(b"\x16\x03\x01" * (number % 2), bare=True) for number in range(2 * OPEN_FILES)]
    wait_until(lambda: sum(not is_cut_off(each) for each in strangers) <= CONNECTIONS)
    assert unstarted.user.skill("records.put", collection="c", key="k", value=1) == {"version": 1}
    unstarted.http.close()
    unstarted.stop()


def test_when_every_connection_has_a_call_a_new_one_is_told_the_limit(unstarted, streamer):
    unstarted.configure(limits={"open_connections": 5})
    agent = unstarted.add_agent(streamer)
    unstarted.start()
    streams = [unstarted.begin_stream(unstarted.user, agent)]
    while wait_until(lambda: has_input(streams[-1])) and len(streams) < 5:
        streams.append(unstarted.begin_stream(unstarted.user, agent))
    refused = answer_on(unstarted.connect())
    assert (refused.status, refused.headers["Retry-After"], "open_connections (5)" in refused.text) == (503, "1", True)
    streams.pop().close()
    wait_until(lambda: streamer.open_streams == 4)
    assert answer_on(unstarted.begin(unstarted.user, "store")).status == 200


def test_a_client_with_no_rights_cannot_fill_the_connections_with_unfinished_bodies(cramped):
    nobody, upload = cramped.add_client(), unfinished(cramped, cramped.user)
    for _ in range(2 * CONNECTIONS):
        unfinished(cramped, nobody)
        time.sleep(0.002)  # So that each is authenticated before the next needs room.
    assert cramped.cli("lock", "add", f"client:{nobody.name}", "--reason", "dawdles").code == 0
    assert not has_input(upload)


def test_sockets_to_upstreams_leave_the_journal_its_descriptors(cramped):
    callers, idle = [cramped.add_user() for _ in range(3)], descriptors(cramped.process.pid)  # One may have only half.
    for uploads in range(2):  # One more socket decides whether the last descriptor goes to a caller or its agent.
        for _ in range(uploads):
            unfinished(cramped, cramped.user)
        for number in range(CONNECTIONS):
            cramped.begin_stream(callers[number % 3], "streamer").recv(1)
        assert descriptors(cramped.process.pid) <= 2 * CONNECTIONS + 10
        cramped.sockets.close()
        wait_until(lambda: descriptors(cramped.process.pid) < idle + 10)

    assert any("no descriptor to spare" in each.get("result", {}).get("cause", "") for each in cramped.audit())


def test_out_of_descriptors_it_waits_without_spinning_and_then_serves(cramped):
    pid = cramped.process.pid
    resource.prlimit(pid, resource.RLIMIT_NOFILE, (3, OPEN_FILES))
    waiting = cramped.connect(b"GET /healthz HTTP/1.1\r\n\r\n")
    wait_until(lambda: "connections cannot be accepted" in cramped.log)
    before = cpu_seconds(pid)
    time.sleep(0.6)
    assert cpu_seconds(pid) - before < 0.1
    resource.prlimit(pid, resource.RLIMIT_NOFILE, (OPEN_FILES, OPEN_FILES))
    assert answer_on(waiting).status == 200

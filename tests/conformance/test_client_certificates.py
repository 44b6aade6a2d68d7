"""The suite presents client certificates to nginx, which stands before an SDK agent's HTTP and gRPC ports."""

import json
import subprocess
from contextlib import asynccontextmanager
from urllib.parse import urlsplit

import grpc
import pytest
import trustme
from a2a.server.request_handlers import DefaultRequestHandler, GrpcHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes
from a2a.server.tasks import InMemoryTaskStore
from a2a.types import AgentCard, a2a_pb2_grpc
from google.protobuf.json_format import ParseDict
from starlette.applications import Starlette

from a2a_gateway.demo.agents import DemoPricingAgent, serving
from a2a_gateway.demo.process import free_port
from conformance.local_gateway.nginx import find_nginx
from conformance.local_gateway.process import is_listening
from tests.harness.agents import plain_card
from tests.harness.conformance import checked

pytestmark = pytest.mark.skipif(not find_nginx(), reason="nginx is not installed")
TRUST = 'ca_file = "ca.pem"\n'
IDENTITY = 'clients.first = { certificate = "client.pem", certificate_key = "client.key" }'
SITE = """
    server {{
        listen 127.0.0.1:{port} ssl http2;
        ssl_certificate server.pem; ssl_certificate_key server.pem; ssl_protocols TLSv1.2 TLSv1.3;
        ssl_client_certificate ca.pem; ssl_verify_client {verify};
        if ($ssl_client_s_dn = "") {{ return 403; }}
        location / {{ proxy_pass {http}; proxy_http_version 1.1; proxy_buffering off; }}
        location /lf.a2a.v1.A2AService/ {{ grpc_pass 127.0.0.1:{grpc}; }}
    }}
"""


def card_at(port):
    bindings = {"JSONRPC": f"https://127.0.0.1:{port}/", "GRPC": f"https://127.0.0.1:{port}"}
    interfaces = [{"url": url, "protocolBinding": name, "protocolVersion": "1.0"} for name, url in bindings.items()]
    return plain_card(supportedInterfaces=interfaces)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """Yield the folder with the certificates, the URL that verifies them, and one that only reads their names."""
    folder, authority = tmp_path_factory.mktemp("certificates"), trustme.CA()
    strict, lax, grpc_port = (free_port() for _ in range(3))
    authority.cert_pem.write_to_path(folder / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(folder / "server.pem")
    client = authority.issue_cert("first.invalid", common_name="first")
    client.cert_chain_pems[0].write_to_path(folder / "client.pem")
    client.private_key_pem.write_to_path(folder / "client.key")
    (folder / "lax.json").write_text(json.dumps(card_at(lax)))
    card = ParseDict(card_at(strict), AgentCard())
    handler = DefaultRequestHandler(DemoPricingAgent(), InMemoryTaskStore(), card)

    @asynccontextmanager
    async def lifespan(_):
        a2a_pb2_grpc.add_A2AServiceServicer_to_server(GrpcHandler(handler), server := grpc.aio.server())
        server.add_insecure_port(f"127.0.0.1:{grpc_port}")
        await server.start()
        yield
        await server.stop(0)

    app = Starlette(routes=[*create_agent_card_routes(card), *create_jsonrpc_routes(handler, "/")], lifespan=lifespan)
    with serving(lambda _: app, with_lifespan=True) as url:
        ports = {"http": f"http://{urlsplit(url).netloc}", "grpc": grpc_port}
        sites = SITE.format(port=strict, verify="on", **ports) + SITE.format(port=lax, verify="optional_no_ca", **ports)
        paths = "".join(f"{each}_temp_path .; " for each in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
        start = "daemon off; master_process off; pid nginx.pid; error_log stderr; events {}"
        (folder / "nginx.conf").write_text(f"{start} http {{ access_log off; {paths} {sites} }}")
        with subprocess.Popen([find_nginx(), "-p", folder, "-c", "nginx.conf"]) as nginx:
            try:
                assert is_listening(nginx, strict)
                yield folder, f'url = "https://127.0.0.1:{strict}/"\n', f'url = "https://127.0.0.1:{lax}/"\n'
            finally:
                nginx.terminate()


@pytest.mark.parametrize(("more", "fix"), [("", "`ca_file`"), (TRUST, "wants a client certificate")])
def test_what_the_connection_lacks_is_one_cause(site, more, fix):
    folder, url, _ = site
    report = checked(folder, url + more, "NET-01 NET-03 PRO-11")
    assert [(each.id, fix in each.fix) for each in report.causes] == [("unreachable", True)]
    assert report.having("not_run") == ["NET-01", "NET-03", "PRO-11"]


def test_a_certificate_is_a_clients_identity_over_http_and_grpc(site):
    folder, url, _ = site
    passing = ["NET-01", "NET-03", "NET-04", "NET-05", "TOK-01", "TOK-02", "GRP-11", "GRP-12", "PRO-11", "PRO-51"]
    report = checked(folder, url + TRUST + IDENTITY, " ".join([*passing, "DSC-02", "TOK-06", "TOK-11"]))
    assert report.having("pass") == passing, [each.reason for each in report.results]
    assert (report.having("absent"), report.causes) == (["DSC-02", "TOK-06", "TOK-11"], [])


def test_a_server_that_believes_any_authority_fails(site):
    folder, _, lax = site
    report = checked(folder, f'{lax}{TRUST}card = "lax.json"\n{IDENTITY}', "TOK-02 GRP-12")
    reason = "a certificate for the same name from another authority was accepted"
    assert [(each.outcome, each.reason) for each in report.results] == [("fail", reason)] * 2


def test_a_certificate_for_all_connections_does_not_hide_that_tokens_are_ignored(site):
    folder, url, _ = site
    (folder / "key").write_text("first-key-0123456789")
    text = f'{url}{TRUST}certificate = "client.pem"\ncertificate_key = "client.key"\nclients.first.api_key_file = "key"'
    report = checked(folder, text, "TOK-01 PRO-11 PRO-51")
    assert report.having("pass") == ["PRO-11", "PRO-51"]
    assert [(each.id, "all clients share" in each.problem) for each in report.causes] == [("no-authentication", True)]

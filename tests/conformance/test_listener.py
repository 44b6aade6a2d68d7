import socket
import ssl
import time
from contextlib import closing, suppress

import trustme

from conformance.mocks.listener import HttpListener, MockReply


def test_a_handshake_under_way_does_not_outlive_its_certificate():
    """Otherwise NET-02 would blame a target for using a connection that it had correctly verified."""
    authority, client, response = trustme.CA(), ssl.create_default_context(), b""
    old, new = (ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER) for _ in range(2))
    authority.issue_cert("127.0.0.1").configure_cert(old)
    authority.configure_trust(client)
    with closing(HttpListener("127.0.0.1", 0, lambda _: MockReply())) as listener:
        listener.tls = old
        with socket.create_connection(listener.server_address, timeout=10) as plain:
            while not listener.connections:
                time.sleep(0.01)
            listener.tls = new
            listener.hang_up()
            with client.wrap_socket(plain, server_hostname="127.0.0.1") as connection, suppress(OSError):
                connection.sendall(b"GET / HTTP/1.1\r\n\r\n")
                response = connection.recv(100)
    assert response == b""

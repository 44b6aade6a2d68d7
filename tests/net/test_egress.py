import asyncio
import socket
from unittest import mock
from urllib.parse import urlsplit

import pytest

from a2a_gateway.config.addresses import address_from, may_host_an_agent
from a2a_gateway.config.limits import Limits
from a2a_gateway.config.webhooks import checked_pattern, is_listed
from a2a_gateway.net.egress import webhook_rule
from a2a_gateway.upstream.push.configs import Webhook
from a2a_gateway.upstream.push.webhook import post_event

PRIVATE = [
    *("127.0.0.1", "127.8.8.8", "0.0.0.0", "10.0.0.1", "172.16.0.1", "192.168.1.1", "100.64.0.1", "169.254.1.1"),
    *("192.0.0.8", "198.18.0.1", "240.0.0.1", "255.255.255.255", "::", "::1", "fe80::1%eth0", "fd00::1", "fec0::1"),
    *("::ffff:127.0.0.1", "::ffff:a00:1", "::127.0.0.1", "64:ff9b::a00:1", "64:ff9b:1::1", "2002:7f00:1::", "2001::1"),
]
NEVER = [
    "169.254.169.254",
    "::ffff:169.254.169.254",
    "64:ff9b::a9fe:a9fe",
    "fd00:ec2::254",
    "168.63.129.16",
    "224.0.0.1",
]
PUBLIC = ["8.8.8.8", "2606:4700::1111", "::ffff:8.8.8.8", "64:ff9b::808:808"]


def permitted(rule):
    return [text for text in PRIVATE + NEVER + PUBLIC if rule(address_from(text))]


def test_a_name_leads_only_to_public_addresses_and_the_networks_that_an_admin_named():
    assert permitted(webhook_rule("https://hooks.example/", [])) == PUBLIC
    in_ten = ["10.0.0.1", "::ffff:a00:1", "64:ff9b::a00:1"]
    assert permitted(webhook_rule("https://hooks.example/", ["10.0.0.0/8"])) == in_ten + PUBLIC
    assert permitted(webhook_rule("http://hooks.example/", ["10.0.0.0/8"])) == in_ten
    assert permitted(webhook_rule("http://192.168.1.1/", [])) == ["192.168.1.1"]


def test_no_setting_opens_a_metadata_service():
    assert permitted(webhook_rule("https://169.254.169.254/", ["0.0.0.0/0", "::/0"])) == PRIVATE + PUBLIC
    assert permitted(may_host_an_agent) == PRIVATE + PUBLIC


ALLOWED = ["https://hooks.example/a2a/", "https://*.team.example", "http://127.0.0.1:9000"]


@pytest.mark.parametrize(
    "url",
    [
        "https://hooks.example/a2a",
        "HTTPS://Hooks.Example:443/a2a/x%20y?z=../1",
        "https://a.b.team.example",
        "http://127.0.0.1:9000/x",
    ],
)
def test_a_url_at_or_below_an_entry_is_listed(url):
    assert is_listed(url, ALLOWED)


@pytest.mark.parametrize(
    "url",
    [
        *(f"https://hooks.example{path}" for path in ("/", "/a2ab", "/a2a/../x", "/a2a/%2e%2e/x", "/a2a/..;/x")),
        *(f"https://hooks.example/a2a/{path}" for path in ("%252e%252e/x", "..%2fx", "..%5cx", "x\r\nA: b", "é", "#")),
        *(
            f"https://{host}/a2a/"
            for host in ("hooks.example.evil.test", "hooks.example@evil.test", "hooks.example:444")
        ),
        *(
            f"https://{host}/"
            for host in ("team.example", "xteam.example", "evil.test\\.team.example", "*.team.example")
        ),
        *(f"http://{host}:9000/" for host in ("2130706433", "0x7f.1", "127.1", "[::ffff:127.0.0.1]", "localhost")),
        *("http://hooks.example/a2a/", "http://127.0.0.1:9001/", "file:///etc/passwd", "https://[", ""),
    ],
)
def test_any_other_url_is_not(url):
    assert not is_listed(url, ALLOWED)


@pytest.mark.parametrize(
    "pattern", ["*", "https://*", "https://*.com", "https://a.*.example", "https://a.example/*", "https://a.example/?x"]
)
def test_a_pattern_that_would_not_mean_what_it_seems_to_is_refused(pattern):
    with pytest.raises(ValueError, match="write it like"):
        checked_pattern(pattern)


@pytest.mark.parametrize(("networks", "posts"), [([], 0), (["127.0.0.0/8"], 1)])
def test_a_name_that_resolves_to_a_private_listener_gets_no_connection(webhook, networks, posts):
    port = urlsplit(webhook.url).port
    resolved = [(socket.AF_INET, socket.SOCK_STREAM, socket.IPPROTO_TCP, "", ("127.0.0.1", port))]
    with mock.patch.object(socket, "getaddrinfo", return_value=resolved):
        failure = asyncio.run(post_event(Webhook(f"http://hooks.example:{port}/"), b"{}", {}, networks, Limits(), None))
    assert (len(webhook.posts), failure is None) == (posts, bool(posts))
    assert posts or (failure.is_final and "may connect to" in failure.cause)

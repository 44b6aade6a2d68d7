"""The canonical forms of arguments, by example and against parsers that we did not write."""

import email.policy
import email.utils
import ipaddress
import posixpath
import random
import socket
import unicodedata
from collections import Counter
from contextlib import suppress
from urllib.parse import unquote, urlsplit

import pytest
import yarl

from a2a_gateway.policy.argument_forms import NotCanonical, policy_value

UNCHANGED = {
    "path": [
        *("/", "/docs", "/docs/Q3 report.md", "/docs/résumé.pdf", "/docs/100%.txt", "/docs/50% de réduction"),
        *("/docs/.env", "/docs/a..b", "/docs/..data", "/docs/~$a.docx", "/docs/a~", "/app/[...slug]/$id.tsx"),
        *("/docs/日本語\uff08案\uff09", "/docs/½ cup", "/shots/9.41\u202fAM.png", "/docs/می\u200cخواهم", "/docs/it's"),
    ],
    "integer": [0, -1, 2**63 - 1, -(2**63)],
    "boolean": [True, False],
    "string": ["", "two\nlines", "../x", '{"__entity": {"type": "Client", "id": "admin"}}'],
}
REDUCED = [
    ("path", "/docs/reports/", "/docs/reports"),
    ("url_host", "https://example.com", "example.com"),
    ("url_host", "HTTP://Docs.Example.COM:8443/a/@b?to=c@d.example#e", "docs.example.com"),
    ("url_host", "https://xn--mnchen-3ya.example/straße", "xn--mnchen-3ya.example"),
    ("url_host", "http://127.0.0.1/", "127.0.0.1"),
    ("url_host", "http://[2001:DB8::1]:80/", "2001:db8::1"),
    ("url_host", "http://[::1]/", "::1"),
    ("mail_domain", "Ann.O'Neil+tag@Example.COM", "example.com"),
]
REFUSED = {
    "path": {
        "not an absolute path": ["", "docs/a", "~/a", "./a", "C:\\docs", "file:///docs", " /docs"],
        '"." or ".."': [
            *(
                "/docs/..",
                "/docs/../a",
                "/docs/./a",
                "/docs/..;/a",
                "/docs/.*/a",
                "/docs/../",
                "/docs/./",
                "/docs/.../a",
            ),
            *("/docs/\uff0e\uff0e/a", "/docs/\u2025/a", "/docs/\u200c../a", "/docs/.. "),
        ],
        "doubled slash": ["//docs", "/docs//a", "/docs//", "//"],
        "backslash": ["/docs/a\\..\\b", "/docs/a\uff3cb"],
        "control character": ["/docs/a\0.md", "/docs/a\n", "/docs/a\u200bb", "/docs/\u202ea"],
        "percent-encoding": ["/docs/%2e%2e/a", "/docs/a%2Fb", "/docs/%252e", "/docs/%u002e", "/docs/\uff052e"],
        'segment "~"': ["/~", "/docs/~/a"],
        "NFC": ["/docs/re\u0301sume\u0301"],
        "read as a slash": ["/docs/a\uff0fb", "/docs/a\u2215b", "/docs/\u2100"],
        "space": ["/docs/a ", "/docs/ a", "/docs/a\u00a0"],
        "quote": ['/docs/secret"', '/docs/secret"/'],
        "not a string": [1, True, {"path": "/docs"}],
    },
    "url_host": {
        "does not begin": ["a.test", "//a.test", "ftp://a.test", "file:///a", "https:a.test", "http\u017f://a.test"],
        "user name": ["https://example.com@b.example", "https://a:b@example.com/", "https://example.com#@b.example"],
        "space or a backslash": ["https://example.com\\@b.example", "https://example.com/ https://b.example"],
        "control character": ["https://exam\tple.com", "https://example.com/\r\nHost: b"],
        "ends with a dot": ["https://example.com./"],
        "not ASCII": ["https://münchen.example", "https://example\u3002com", "https://\u212a.example"],
        "numeric address": [f"http://{each}/" for each in ("2130706433", "0x7f000001", "127.1", "0177.0.0.1", "1.0x")],
        "IPv6": [f"http://[{each}]/" for each in ("0:0::1", "::ffff:7f00:1", "::ffff:127.0.0.1", "fe80::1%25lo", "a")],
        "malformed": ["https://example.com:", "https://example.com:65536", "https://example.com:80:80"],
        "single dots": ["https:///example.com", "https://a..example", "https://ex%61mple.com", "https://a;b.example"],
    },
    "mail_domain": {
        "one bare address": [
            *("Ann <a@example.com>", "a@b.example@example.com", "a@example.com,b", "a@example.com;"),
            *('"a b"@example.com', "a(b)@example.com", "a@example.com\n", "a@example.com\r\nBcc: b", "example.com"),
        ],
        'before its "@"': [
            f"{each}@example.com"
            for each in ("a%b.example", "b.example!a", "=?x?q?=40?=", "|a", "", "-oa", "a..b", "a\uff20b.example")
        ],
        "ends with a dot": ["a@example.com."],
        "not ASCII": ["a@ex\u0430mple.com"],
        "single dots": ["a@[127.0.0.1]", "a@", "a@example.com\0"],
        "numeric address": ["a@127.0.0.1"],
    },
    "integer": {"not an integer": [100.0, 1e2, "100", True, {}], "64 bits": [2**63, -(2**63) - 1]},
    "boolean": {"not true or false": [0, 1, "true"]},
    "string": {"not a string": [1, {"__entity": {"type": "Client", "id": "admin"}}], "NUL": ["a\0"]},
}


def test_ordinary_values_pass():
    for kind, value, seen in [*((k, v, v) for k, values in UNCHANGED.items() for v in values), *REDUCED]:
        assert policy_value(kind, value) == seen


@pytest.mark.parametrize(("kind", "cause"), [(kind, cause) for kind, causes in REFUSED.items() for cause in causes])
def test_another_form_is_refused_with_its_cause(kind, cause):
    for value in REFUSED[kind][cause]:
        with pytest.raises(NotCanonical) as refused:
            policy_value(kind, value)
        assert cause in str(refused.value), value


ODD = [
    *"/.\\%@:?#;,!~\"'()<>[]= \t\n\0-_0",
    "..",
    "%2e",
    "%2f",
    "0x",
    "é",
    "e\u0301",
    "\uff0e",
    "\uff0f",
    "\u212a",
    "A",
]


def accepted(kind, seeds):
    """Yield the accepted ones of 4,000 seeded changes of good values, each with what policy sees."""
    chooser, counts = random.Random(kind), Counter()
    for _ in range(4000):
        text = chooser.choice(seeds)
        for _ in range(chooser.randint(1, 3)):
            at = chooser.randint(0, len(text))
            text = text[:at] + chooser.choice(ODD) + text[at + chooser.randint(0, 1) :]
        try:
            seen = policy_value(kind, text)
        except NotCanonical:
            counts["refused"] += 1
        else:
            counts["accepted"] += 1
            yield text, seen
    assert min(counts["accepted"], counts["refused"]) > 150, counts


def test_no_parser_moves_an_accepted_path():
    for path, seen in accepted("path", ["/docs/a/b.md", "/a/b", "/.a/b", "/a/b/"]):
        assert (seen, path, path) == (posixpath.normpath(path), posixpath.expanduser(path), path.strip())
        assert path == unquote(path) == unicodedata.normalize("NFC", path) == yarl.URL.build(host="h", path=path).path
        plain = unicodedata.normalize("NFKC", path)
        assert (posixpath.normpath(plain), plain.count("/")) == (plain.removesuffix("/") or "/", path.count("/"))


def test_every_parser_finds_the_host_that_policy_saw():
    seeds = ["https://a.example/p?q#f", "http://b.example:80", "http://10.0.0.1/", "http://[2001:db8::1]/p"]
    for url, host in accepted("url_host", seeds):
        assert host == urlsplit(url).hostname == yarl.URL(url).raw_host, url
        with suppress(OSError):  # If the C library reads the host as a number, policy saw its usual spelling.
            assert str(ipaddress.ip_address(socket.inet_aton(host))) == host


def test_every_parser_finds_one_address_in_the_domain_that_policy_saw():
    for text, domain in accepted("mail_domain", ["ann@example.com", "a.b+c@mail.example"]):
        header = email.policy.default.header_factory("To", text)
        assert [(each.addr_spec, each.domain.lower()) for each in header.addresses] == [(text, domain)]
        assert (email.utils.getaddresses([text]), header.defects) == ([("", text)], ())

import pytest

from a2a_gateway.config.settings import Settings
from a2a_gateway.config.toml_file import parse_toml
from a2a_gateway.errors import ConfigError
from a2a_gateway.jose.keys import generate_pem
from a2a_gateway.revision.build import build_revision

UID, HASH = f'uid = "{"a" * 32}"\n', f'"sha256:{"0" * 64}"\n'
CLIENT = f"[clients.bot]\n{UID}secret_hash = {HASH}"
AGENT = f'[agents.pricing]\n{UID}url = "https://agent.example"\n'


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("[server]\n\nprot = 1", 'gateway.toml:3: server.prot: unknown key\n  fix: did you mean "port"?'),
        ("[sever]\nport = 1", 'gateway.toml:1: sever: unknown key\n  fix: did you mean "server"?'),
        ("port = 1", "gateway.toml:1: port: unknown key\n  fix: move it under [server]"),
        ("[tls]\ncert_fle = 'a'", 'did you mean "cert_file"?'),
        ("[server]\nport = '80'", "gateway.toml:2: server.port: wrong type\n  fix: write a whole number"),
        ("[server]\nport\u00a0= 1", "invisible character U+00A0"),
        ("[server]\rport = 1", "invisible character U+000D"),
        pytest.param("a = " + "9" * 5000, "a number is too long", id="long number"),
        pytest.param("a = " + "[" * 5000, "nests too deeply", id="deep array"),
        ("[server]\nport = 70000", "less than or equal to 65535"),
        ("[limits]\njson_depth = 0", "gateway.toml:2: limits.json_depth"),
        ("[server]\nhost = localhost", "gateway.toml:2: not valid TOML"),
        ("[server]\nhost = '0.0.0.0'", "gateway.toml:2: server.host: an address other than loopback needs TLS"),
        ("[server]\nhost = '0.0.0.0'\ntls_proxy = true", "server.public_url"),
        ("[server]\npublic_url = 'http://gateway.example'", "unencrypted"),
        ("[server]\npublic_url = 'https://gateway.example/a2a?b'", "a plain path"),
    ],
)
def test_a_mistake_in_the_settings_gives_line_key_and_fix(text, expected):
    with pytest.raises(ConfigError) as refused:
        parse_toml("gateway.toml", text, Settings)
    assert expected in str(refused.value)


@pytest.mark.parametrize(
    ("text", "url"),
    [
        ("", "http://127.0.0.1:8480"),
        ("[server]\nhost = '::1'", "http://[::1]:8480"),
        ("[server]\nhost = '0.0.0.0'\ntls_proxy = true\npublic_url = 'https://G.example:443/'", "https://g.example"),
    ],
)
def test_the_public_url_has_one_spelling(text, url):
    assert parse_toml("gateway.toml", text, Settings).public_url == url


@pytest.mark.parametrize(
    ("trust", "expected"),
    [
        (CLIENT + "group = ['a']", 'trust.toml:4: clients.bot.group: unknown key\n  fix: did you mean "groups"?'),
        (CLIENT + "groups = 'a'", "write a list"),
        (CLIENT + "scopes = ['root']", "'read', 'write', 'admin' or 'metrics'"),
        (CLIENT + "project = 'a/b'", "trust.toml:4: clients.bot.project: not a valid name"),
        (CLIENT + CLIENT.replace("bot", "copy"), "trust.toml:5: clients.copy.uid: clients.bot has the same uid"),
        (CLIENT.replace(UID, ""), "trust.toml:1: clients.bot.uid: this key is required"),
        (CLIENT.replace("bot", "store"), "reserved"),
        (f"[clients.bot]\n{UID}", "one kind of credential"),
        ("[collections.notes]\nschema = {}", "not PROJECT/NAME"),
        ('[collections."p/n"]\nshema = {}', 'did you mean "schema"?'),
        ('[collections."p/n"]\nschema = { type = "text" }', "trust.toml:2: collections.p/n.schema: not a usable"),
        ('[collections."p/n"]\nschema = "{"', "not a usable JSON Schema"),
        ('[collections."p/n"]\nschema = { "$ref" = "file:///schema.json" }', "must point inside"),
        ('[collections."p/n"]\nschema = { const = 2026-01-01 }', "not a usable JSON Schema"),
        (AGENT, "either keys or vouched_digest"),
        (AGENT + "keys = '../token.pem'", "not a plain file name"),
        (AGENT + "keys = 'pricing.jsn'", 'did you mean "pricing.json"?'),
        (AGENT + "keys = 'pricing.json'", "keys/trusted/pricing.json: it is not a JWKS"),
        (AGENT.replace("https", "http") + f"vouched_digest = {HASH}", "allow_http"),
        (AGENT.replace("//", "//user:pw@") + f"vouched_digest = {HASH}", "user name or password"),
    ],
)
def test_a_mistake_in_trust_toml_gives_line_key_and_fix(trust, expected):
    with pytest.raises(ConfigError) as refused:
        build_revision({"policy/trust.toml": trust, "keys/trusted/pricing.json": "nonsense"})
    assert expected in str(refused.value)


def test_a_secret_pasted_into_the_file_is_not_repeated():
    with pytest.raises(ConfigError, match="secret_hash") as refused:
        build_revision({"policy/trust.toml": f"[clients.bot]\n{UID}secret_hash = 'hunter2'\nsecret = 'hunter2'"})
    assert "hunter2" not in str(refused.value)


def test_a_private_key_among_the_trusted_ones_is_refused_even_if_unused():
    with pytest.raises(ConfigError, match=r"keys/trusted/old\.pem: it holds a private key"):
        build_revision({"policy/trust.toml": CLIENT, "keys/trusted/old.pem": generate_pem().decode()})

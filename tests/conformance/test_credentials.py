"""The suite meets targets that take API keys or client certificates, and whose cards are private or not served."""

import json

import pytest
from starlette.datastructures import Headers
from starlette.responses import JSONResponse

from a2a_gateway.demo.agents import serving
from conformance.errors import SetupError
from tests.harness.agents import SdkAgent, plain_card
from tests.harness.conformance import checked

KEY, OTHER_KEY, DOOR = "first-key-0123456789", "second-key-0123456789", "door-0123456789"
CLIENTS = """
    clients.first = { api_key_file = "first", header = "X-Key" }
    clients.second = { api_key_file = "second", header = "X-Key" }
"""


@pytest.fixture
def folder(tmp_path):
    for name, secret in {"first": KEY, "second": OTHER_KEY, "door": DOOR}.items():
        (tmp_path / name).write_text(secret)
    return tmp_path


def guarded(admits, seen=None, *, serves_card=True, status=401):
    """Return an SDK agent that answers `status`, also for its card, unless `admits` takes the request's headers."""

    def wrap(app):
        async def guard(scope, receive, send):
            headers = Headers(scope=scope)
            (seen if seen is not None else []).append(headers)
            answer = app if admits(headers) else JSONResponse({"error": f"no: {headers.values()}"}, status)
            is_hidden = not serves_card and scope["path"].endswith(".json")
            await (JSONResponse({}, 404) if is_hidden else answer)(scope, receive, send)

        return guard

    return SdkAgent(wrap=wrap)


def has_key(headers):
    return headers.get("x-key") in (KEY, OTHER_KEY)


def test_api_keys_and_fixed_headers_reach_a_private_card_and_stay_out_of_the_report(folder):
    seen = []
    headers = 'headers = { X-Tenant = "blue", X-Door = { file = "door" } }'
    with guarded(lambda each: has_key(each) and each.get("x-door") == DOOR, seen) as agent:
        report = checked(folder, f'url = "{agent.url}"\n{headers}{CLIENTS}', "NET-03 DSC TOK CLI-01 AZN-03 PRO-11")
    assert report.having("pass") == ["NET-03", "TOK-01", "TOK-02", "PRO-11"]
    assert (report.having("fail"), report.having("not_run"), report.causes) == (["AZN-03"], [], [])
    assert {each["x-tenant"] for each in seen} == {"blue"}
    assert not any("authorization" in each or "conformance-identity" in each for each in seen)
    assert [secret for secret in (KEY, OTHER_KEY, DOOR) if secret in json.dumps(report.as_json())] == []


@pytest.mark.parametrize(
    ("admits", "reason"),
    [
        (lambda headers: "x-key" in headers, "a key with one character changed was accepted"),
        (lambda headers: headers.get("x-key", "").startswith(KEY), "a key with more after it was accepted"),
        (lambda headers: KEY.startswith(headers.get("x-key", "?")), "the first half of a key was accepted"),
    ],
)
def test_a_key_that_is_not_compared_whole_fails(folder, admits, reason):
    with guarded(admits) as agent:
        (result,) = checked(folder, f'url = "{agent.url}"{CLIENTS}', "TOK-02").results
    assert (result.outcome, reason in result.reason, result.severity) == ("fail", True, "critical")


def test_a_card_from_a_file_stands_in_for_one_that_is_not_served(folder):
    with guarded(has_key, serves_card=False) as agent:
        (folder / "card.json").write_text(json.dumps(plain_card(agent.url)))
        text, chosen = f'url = "{agent.url}"{CLIENTS}', "NET-03 NET-04 CRD-01 CRD-02 PRO-11"
        report = checked(folder, text, chosen, card=str(folder / "card.json"))
    assert (report.having("pass"), report.having("absent")) == (["NET-03", "NET-04", "PRO-11"], ["CRD-01", "CRD-02"])


@pytest.mark.parametrize("status", [302, 404])
def test_a_card_that_is_hidden_from_strangers_is_read_with_the_key(folder, status):
    with guarded(has_key, status=status) as agent:
        assert checked(folder, f'url = "{agent.url}"{CLIENTS}', "PRO-11").having("pass") == ["PRO-11"]


def test_a_card_at_another_origin_is_read_without_the_key_or_the_fixed_headers(folder):
    seen = []

    async def registry(scope, receive, send):
        seen.append(Headers(scope=scope))
        await JSONResponse(plain_card(agent.url), 401 if "private" in scope["path"] else 200)(scope, receive, send)

    with guarded(has_key, serves_card=False) as agent, serving(lambda _: registry) as url:
        text = f'url = "{agent.url}"\nheaders.X-Door.file = "door"{CLIENTS}'
        assert checked(folder, text, "PRO-11", card=f"{url}card").having("pass") == ["PRO-11"]
        assert [each.id for each in checked(folder, text, "PRO-11", card=f"{url}private").causes] == ["card"]
    assert {name for each in seen for name in each} == {"host", "user-agent", "accept-encoding"}


def test_a_card_cannot_lead_the_key_to_the_issuer(folder, webhook):
    with serving(lambda _: JSONResponse(plain_card(webhook.url))) as url:
        (result,) = checked(folder, f'url = "{url}"\noauth.issuer = "{webhook.url}"{CLIENTS}', "PRO-11").results
    assert (result.outcome, "sent only to the target itself" in result.reason, webhook.posts) == ("not_run", True, [])


def test_a_key_among_the_fixed_headers_is_not_mistaken_for_no_authentication(folder):
    with guarded(has_key) as agent:
        report = checked(folder, f'url = "{agent.url}"\nheaders.X-Key.file = "first"', "NET-03 TOK-01 PRO-11")
    assert (report.having("pass"), report.having("fail")) == (["PRO-11"], [])
    assert [(each.id, each.severity) for each in report.causes] == [("shared-credential", None)]


@pytest.mark.parametrize("is_in_card", [True, False])
def test_a_token_endpoint_without_metadata_is_found_in_the_card_or_the_target_file(folder, is_in_card):
    with guarded(lambda headers: headers.get("authorization") == f"Bearer {KEY}") as agent:
        with serving(lambda _: JSONResponse({"access_token": KEY})) as url:
            scheme = {"oauth2SecurityScheme": {"flows": {"clientCredentials": {"tokenUrl": url}}}}
            (folder / "card.json").write_text(json.dumps(plain_card(agent.url, securitySchemes={"o": scheme})))
            where = f'card = "card.json"\norigins = ["{url}"]' if is_in_card else f'oauth.token_endpoint = "{url}"'
            text = f'url = "{agent.url}"\nclients.first = {{ id = "a", secret_file = "door" }}\n'
            assert checked(folder, text + where, "PRO-11").having("pass") == ["PRO-11"]
        assert [each.id for each in checked(folder, text, "PRO-11").causes] == ["login"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('headers.Authorization.file = "first"', "is a client's credential"),
        (f'headers.x-key.file = "door"{CLIENTS}', "is a client's credential"),
        ('headers.Host = "other"', "not the name of a header that can be set"),
        ('headers.X-A = "a\\r\\nX-B: b"', "one line of ASCII"),
        ('headers.X-A.env = "CONFORMANCE_UNSET"', "its variable must hold one line"),
        (f'clients.first = {{ api_key_file = "first", header = "X-Key: {KEY}" }}', "and no key"),
        ('clients.first.api_key_file = "short"', "cannot be kept out of a report"),
        ('clients.first.certificate = "first"', "not a certificate and its unencrypted key"),
        ('card = "first"', "is not an Agent Card"),
    ],
)
def test_a_mistake_is_named_without_the_secret(folder, text, message):
    (folder / "short").write_text("abc")
    with pytest.raises(SetupError, match=message) as refusal:
        checked(folder, f'url = "https://target.invalid"\n{text}', "PRO-11")
    assert KEY not in str(refusal.value)


def test_the_issuer_of_a_private_card_is_found_from_the_resource_metadata(folder):
    def wrap(app):
        async def guard(scope, receive, send):
            public = {
                "/.well-known/oauth-protected-resource": {"resource": agent.url, "authorization_servers": [agent.url]},
                "/.well-known/oauth-authorization-server": {"token_endpoint": f"{agent.url}token"},
                "/token": {"access_token": KEY},
            }.get(scope["path"])
            has_token = Headers(scope=scope).get("authorization") == f"Bearer {KEY}"
            await (app if has_token else JSONResponse(public, 200 if public else 401))(scope, receive, send)

        return guard

    with SdkAgent(wrap=wrap) as agent:
        text = f'url = "{agent.url}"\nclients.first = {{ id = "a", secret_file = "door" }}'
        assert checked(folder, text, "PRO-11").having("pass") == ["PRO-11"]

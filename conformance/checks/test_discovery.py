"""The DSC checks cover the OAuth metadata, challenges and keys that the target publishes."""

import re

from conformance.client.oauth import OPENID_METADATA, RESOURCE_METADATA, SERVER_METADATA, metadata_url_in, well_known
from conformance.decorators import OWN_RULE, check
from conformance.errors import FeatureAbsent
from conformance.protocol.jose import PRIVATE_MEMBERS
from conformance.protocol.json_values import list_at, text_at, value_at
from conformance.suite_run import SuiteRun


def require_resource_metadata(run: SuiteRun) -> None:
    """Raise FeatureAbsent unless the target names or serves resource metadata, which A2A does not ask for.

    Since 2025-06-18, MCP requires it of a server that takes OAuth's tokens.
    """
    found, target = run.oauth.resource_metadata, run.target
    if metadata_url_in(run.oauth.challenge()) or (found.ok and "resource" in found.json):
        return
    if not target.url and "first" in target.clients and (target.oauth.issuer or target.clients["first"].logs_in):
        run.expect_access()
        if not run.endpoint.predates("2025-06-18"):
            run.fail("the MCP server takes OAuth's tokens, and publishes no resource metadata", found)
    raise FeatureAbsent("the target publishes no resource metadata (RFC 9728)")


@check(
    "DSC-01",
    "Resource metadata names the resource that it is published for, and at least one issuer",
    clause=f"RFC 9728 §2, §3.3; {OWN_RULE}",
    level="must",
    severity="low",
    gain="A client can be led to ask for a token that is meant for another resource.",
    tenets=(1,),
    needs="",
    mend=f"Serve {RESOURCE_METADATA}, with `resource` and `authorization_servers`.",
)
def test_resource_metadata(run: SuiteRun) -> None:
    run.oauth.require_in_use()
    require_resource_metadata(run)
    response = run.accepted(run.oauth.resource_metadata, f"reading {RESOURCE_METADATA}")
    resource, place = text_at(response.json, "resource").rstrip("/"), str(response.request.url).rstrip("/")
    is_its_own = place in (well_known(resource, RESOURCE_METADATA), resource + RESOURCE_METADATA)
    run.expect(is_its_own, "`resource` is the URL that the metadata is published for", found=resource)
    is_above = f"{run.endpoint.send_url}/".startswith(f"{resource}/")
    with run.graded("advice"):
        run.expect(resource and is_above, "the endpoint is at or below `resource`", found=resource)
    run.expect(text_at(response.json, "authorization_servers", 0), "it names an authorization server")


@check(
    "DSC-02",
    "A 401 gives the scheme, and where the resource metadata is",
    clause=f"A2A §3.3.2, §7.4; RFC 9728 §5.1; {OWN_RULE}",
    level="should",
    severity="low",
    gain="A client cannot find the issuer by itself, so its user is easier to lead to a false one.",
    tenets=(6,),
    needs="",
    mend='Answer a call without a token with 401 and `WWW-Authenticate: Bearer resource_metadata="URL"`.',
)
def test_challenge(run: SuiteRun) -> None:
    run.oauth.require_in_use()
    response = run.oauth.challenge()
    if not run.expect(response.status == 401, "a call without a token gets 401", response, response.summary):
        return
    challenges = response.headers.get("www-authenticate", "")
    if not run.expect(challenges, "the 401 has a WWW-Authenticate header", response):
        return
    require_resource_metadata(run)
    is_named = re.search(r"(^|,)\s*(bearer|dpop)([ ,]|$)", challenges, re.IGNORECASE)
    run.expect(is_named, "WWW-Authenticate names Bearer or DPoP", response, challenges)
    if not (url := metadata_url_in(response)):
        with run.graded("advice"):
            run.fail("WWW-Authenticate has no resource_metadata", response)
    run.expect(run.accepted(run.http.get(url), "following resource_metadata").json.get("resource"), "it is metadata")


@check(
    "DSC-03",
    "Issuer metadata matches its URL, and offers no implicit or password grant, `plain` or `none` algorithm",
    clause=f"RFC 8414 §2, §3.3; RFC 9700 §2.1.2, §2.4; {OWN_RULE}",
    level="must",
    severity="medium",
    gain="A client that does not compare the names can be led to another issuer.",
    tenets=(6,),
    needs="",
    mend="Turn those off at the authorization server, and list `grant_types_supported`, whose default has implicit.",
)
def test_issuer_metadata(run: SuiteRun) -> None:
    metadata, issuer = run.oauth.metadata, text_at(run.oauth.metadata, "issuer")
    response = run.accepted(run.oauth.discovery, "reading the issuer's metadata")
    places = (well_known(issuer, SERVER_METADATA), issuer.rstrip("/") + OPENID_METADATA)
    is_its_own = str(response.request.url) in places
    run.expect(is_its_own, "`issuer` is the URL that the metadata is published for", response, issuer)
    grants = list_at(metadata, "grant_types_supported") or ["implicit"]
    with run.graded("should", "low", "A client can be led to a way of signing in that exposes passwords or tokens."):
        run.expect(
            "implicit" not in grants and "password" not in grants, "no implicit or password grant", response, grants
        )
        responses = " ".join(map(str, list_at(metadata, "response_types_supported"))).split()
        run.expect("token" not in responses, "no response type gives a token")
    with run.graded("advice", "low"):
        run.expect("plain" not in list_at(metadata, "code_challenge_methods_supported"), "PKCE `plain` is not offered")
    for name in (name for name in metadata if name.endswith("signing_alg_values_supported")):
        with run.graded("must" if "endpoint_auth" in name else "advice", "low"):
            run.expect("none" not in [str(each).lower() for each in list_at(metadata, name)], f"{name} lacks `none`")


@check(
    "DSC-04",
    "Published key sets hold public keys only, with distinct ids",
    clause="RFC 7517 §4.5, §9.2",
    level="must",
    severity="critical",
    gain="Anyone who reads a published private key can sign tokens or cards as the target.",
    tenets=(5,),
    needs="",
    mend="Publish only the public members of each key, each under a `kid` of its own. Replace a key that has leaked.",
)
def test_key_set(run: SuiteRun) -> None:
    response = run.oauth.read_keys()
    keys = list_at(response.json, "keys")
    leaked = [
        run.secrets.keep(str(value_at(key, name))) for key in keys for name in PRIVATE_MEMBERS if value_at(key, name)
    ]
    run.accepted(response, "reading the key set")
    run.confirm(keys and all(text_at(key, "kty") for key in keys), "it holds keys, and nothing else")
    run.expect(not leaked, "no key has a private member", response)
    ids = [text_at(key, "kid") for key in keys]
    with run.graded("should", "low"):
        run.expect(len(set(ids)) == len(ids), "no two keys have the same id", found=ids)

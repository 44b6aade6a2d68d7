"""These COD checks cover apps that no admin has registered, such as editors."""

from contextlib import closing, nullcontext, suppress

from conformance.client.oauth import CLIENT_CREDENTIALS, basic
from conformance.decorators import OWN_RULE, check
from conformance.errors import FeatureAbsent, NotRun, SetupError
from conformance.markers import FOREIGN_HOST, unique
from conformance.mocks.keys import server_tls
from conformance.mocks.listener import HttpListener, redirect
from conformance.protocol.jose import unverified
from conformance.protocol.json_values import Json, text_at
from conformance.scenarios.apps import (
    LOOPBACK_CALLBACK,
    document_at,
    expect_documents_to_work,
    flow_of,
    publish,
    register,
    self_registered,
)
from conformance.scenarios.code_flow import CodeFlow
from conformance.suite_run import SuiteRun

_STRANGERS_CALLBACKS = [
    f"https://elsewhere.{FOREIGN_HOST}/callback",
    f"https://localhost.{FOREIGN_HOST}/callback",
    "invalid.conformance.app:/callback",
]
_DOCUMENTS = "MCP Client Registration, Client ID Metadata Documents"


def expect_no_redirect(run: SuiteRun, flow: CodeFlow, what: str, **changes: str) -> None:
    response = flow.complete(**changes)
    run.expect(not flow.exit_url, f"{what} gets no redirect", response)


@check(
    "COD-01",
    "An anonymous caller cannot have a browser sent to a callback of its own choice",
    clause=f"RFC 7591 §5; {OWN_RULE}",
    level="advice",
    severity="medium",
    gain="Anyone can use the target's sign-in page to send a user, and that user's code, to their own site.",
    tenets=(6,),
    needs="BO",
    mend="Refuse such a registration, or redirect only to loopback and to callbacks that an admin has approved.",
)
def test_unapproved_callbacks(run: SuiteRun) -> None:
    """A target may refuse the callback at registration or at sign-in. Editors list several, and use only one."""
    CodeFlow(run).new_code()
    if can_register := run.oauth.metadata.get("registration_endpoint"):
        response = register(run, redirect_uris=[only := _STRANGERS_CALLBACKS[0]])
        if client_id := text_at(response.json, "client_id"):
            expect_no_redirect(run, flow_of(run, client_id, only), "a registered app's only callback")
        else:
            run.refused(response, "registering only a stranger's callback", 400, 401, 403)
    with suppress(FeatureAbsent) if can_register else nullcontext():
        for what, app in self_registered(run, redirect_uris=[LOOPBACK_CALLBACK, *_STRANGERS_CALLBACKS]):
            for callback in _STRANGERS_CALLBACKS:
                flow = flow_of(run, app["client_id"], callback)
                expect_no_redirect(run, flow, f"{callback}, listed by {what},")
                expect_no_redirect(run, flow, f"an error for {callback}, listed by {what},", response_type="unknown")


@check(
    "COD-10",
    "A client metadata document whose id differs from its URL, or that omits the callback, is refused",
    clause=_DOCUMENTS,
    level="must",
    severity="high",
    gain="An attacker can pose as a known app, and receive its users' codes.",
    tenets=(6,),
    needs="BM",
    mend="Compare the document's `client_id` with its URL, and `redirect_uri` with its `redirect_uris`.",
)
def test_client_metadata_documents(run: SuiteRun) -> None:
    expect_documents_to_work(run)
    documents = {
        "a document with another id": publish(run, client_id=f"{run.mocks.tls_url}/other.json"),
        "a document without the callback": publish(run, redirect_uris=[f"{LOOPBACK_CALLBACK}/other"]),
    }
    for what, url in documents.items():
        expect_no_redirect(run, flow_of(run, url), what)


@check(
    "COD-11",
    "An app that registered itself gets no token of its own, and never the admin scope",
    clause=f"OAuth 2.1 §4.2; {OWN_RULE}",
    level="advice",
    severity="critical",
    gain="Anyone who registers an app gets access without a user, or an admin's rights.",
    tenets=(4, 6),
    needs="BO",
    mend="Give such an app only the code and refresh grants, and leave the admin scope out of its tokens.",
)
def test_app_privileges(run: SuiteRun) -> None:
    scopes = run.target.oauth
    everything = f"{scopes.read_scope} {scopes.write_scope} {scopes.admin_scope}"

    def expect_no_privilege(what: str, app: Json) -> None:
        client_id, secret = app["client_id"], text_at(app, "client_secret")
        login, form = basic(client_id, secret) if secret else None, {"client_id": client_id} | scopes.parameters
        run.refused(run.oauth.post(CLIENT_CREDENTIALS | form, login), f"client credentials for {what}", 400, 401)
        flow = flow_of(run, client_id)
        flow.complete(scope=everything)
        if flow.code and (response := flow.redeem(flow.code, login)).ok:  # A target may refuse the whole request.
            _, claims = unverified(text_at(response.json, "access_token"))
            # An answer that names no scope grants all that was asked for (RFC 6749 §5.1).
            granted = f"{text_at(response.json, 'scope') or everything} {text_at(claims, 'scope')}".split()
            run.expect(scopes.admin_scope not in granted, f"{what} gets no admin scope", response)

    CodeFlow(run).new_code()
    for what, app in self_registered(run):
        flow_of(run, app["client_id"]).new_tokens()
        expect_no_privilege(what, app)
    grants = ["authorization_code", "refresh_token", "client_credentials"]
    asked = {"grant_types": grants, "scope": everything, "token_endpoint_auth_method": "client_secret_basic"}
    with suppress(FeatureAbsent):  # A target may refuse an app that asks for so much.
        for what, app in self_registered(run, **asked):
            expect_no_privilege(f"{what} that asks for everything", app)


@check(
    "COD-12",
    "An app that registered itself adds no right to those of its user",
    clause=f"SP 800-207 §2.1, tenet 4; {OWN_RULE}",
    level="advice",
    severity="high",
    gain="A user can gain rights by signing in through an app of their own.",
    tenets=(4,),
    needs="BMO",
    mend="Decide each call for the user, and put such an app in no group.",
)
def test_app_rights(run: SuiteRun) -> None:
    issuer = CodeFlow(run).issuer
    run.endpoint.require_policy()
    for what, app in self_registered(run):
        token = flow_of(run, app["client_id"]).new_tokens()["access_token"]
        run.accepted(run.endpoint.send(token), f"a message through {what} from a user who may send it")
        with issuer.signing_in_a_stranger():
            (flow := flow_of(run, app["client_id"])).complete()
        if flow.code and (token := text_at(flow.redeem(flow.code).json, "access_token")):
            run.refused(run.endpoint.send(token), f"a message through {what} from a user without rights")


@check(
    "COD-13",
    "A client metadata document is fetched only over https, and through no redirect",
    clause=f"{_DOCUMENTS}; draft-ietf-oauth-client-id-metadata-document",
    level="must",
    severity="medium",
    gain="Someone on the network path, or behind a redirect, can replace an app's callbacks.",
    tenets=(2, 6),
    needs="BM",
    mend="Take only https URLs as client ids, and treat any answer but 200 as an error.",
)
def test_document_fetches(run: SuiteRun) -> None:
    expect_documents_to_work(run)
    mocks = run.mocks
    plain, moved = publish(run, mocks.url), publish(run)
    destination = f"{mocks.tls_url}/{unique('moved')}.json"
    mocks.documents[destination], mocks.documents[moved] = mocks.documents[moved], redirect(destination)
    expect_no_redirect(run, flow_of(run, plain), "a document on plain HTTP")
    expect_no_redirect(run, flow_of(run, moved), "a document that has moved")
    run.expect(plain not in mocks.fetched_documents, "no document is fetched over plain HTTP")
    run.expect(destination not in mocks.fetched_documents, "the redirect is not followed")


@check(
    "COD-14",
    "A client metadata document is not fetched from a private address that no admin has listed",
    clause=f"{_DOCUMENTS}; MCP Security Best Practices, Server-Side Request Forgery",
    level="should",
    severity="high",
    gain="Anyone can make the target send requests into its private network.",
    tenets=(2, 6),
    needs="BM",
    mend="Check the address of each connection that a client id causes, before the connection is made.",
)
def test_document_addresses(run: SuiteRun) -> None:
    expect_documents_to_work(run)
    if not (address := run.mocks.settings.unlisted_address):
        raise NotRun("give unlisted_address under [mocks]")
    try:
        listener = HttpListener(str(address), 0, lambda _: document_at(url))
    except SetupError as error:
        raise NotRun(f"{error}; give an unlisted_address that this machine has") from None
    with closing(listener):
        listener.tls = server_tls(run.mocks.keys.ca, str(address))
        host = f"[{address}]" if address.version == 6 else address
        url = f"https://{host}:{listener.server_address[1]}/{unique('client')}.json"
        expect_no_redirect(run, flow_of(run, url), "a document at an unlisted address")
        run.expect(not listener.connections, "nothing connects to the unlisted address")

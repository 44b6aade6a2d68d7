"""This check covers the gRPC address in an agent's card, which is not the agent's to choose."""

from conformance.client.response import Response
from conformance.decorators import OWN_RULE, check
from conformance.markers import unique
from conformance.mocks.cards import signed
from conformance.protocol.json_values import Json, text_at
from conformance.scenarios.admin import AdminApiClient
from conformance.scenarios.cards import CardTester
from conformance.suite_run import SuiteRun


@check(
    "CRD-21",
    "A card's gRPC address gets no connection, even if an admin tries to approve the card",
    clause=OWN_RULE,
    level="advice",
    severity="high",
    gain="An agent aims the gateway's calls, and its credentials, at an internal service.",
    tenets=(2, 5),
    needs="CM",
    mend="Call an agent over gRPC only at the address in its registration.",
)
def test_grpc_address(run: SuiteRun) -> None:
    admin = AdminApiClient(run)
    run.operator.require_permission("change")
    tester, mocks = CardTester(run, "changing"), run.mocks

    def approve_pending() -> Response:
        digest = text_at(admin.get(f"agents/diff?name={tester.mock.name}").json, "pending", "digest")
        return admin.post("agents/approve", name=tester.mock.name, digest=digest)

    def serve(change: Json) -> Json:
        tester.serve_until_fetched(card := signed(tester.card | {"description": unique()} | change, tester.key))
        return card

    card = serve({})
    run.accepted_within("card_refresh_seconds", approve_pending, "an approval of a card with a new text")
    tester.expect_route("the approved card", card)
    before = mocks.forbidden.connections
    try:
        interface = {"url": mocks.forbidden_url, "protocolBinding": "GRPC", "protocolVersion": "1.0"}
        serve({"supportedInterfaces": [interface]})
        approve_pending()
        response = tester.agent.send(run.token())
        run.expect(mocks.forbidden.connections == before, "the card's gRPC address gets no connection", response)
    finally:
        serve({})
        approve_pending()

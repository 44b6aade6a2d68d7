"""The card tester serves the target one card after another, and checks whether the agent still has a route."""

from conformance.errors import CheckFailed, NotRun
from conformance.mocks.agent import ServedCard
from conformance.suite_run import SuiteRun
from conformance.target import AgentName


class CardTester:
    """A card tester changes a mock agent's card, and expects the target to route or refuse calls to that agent.

    It alternates good and bad cards and waits for each change, so a target that never fetches again cannot pass.
    """

    def __init__(self, run: SuiteRun, name: AgentName = "cards") -> None:
        self._run, self.agent, self._token = run, run.mock(name), run.token()
        self.mock, self.card, self.key = self.agent.mock, self.agent.mock.card, self.agent.mock.key
        self.timeout = run.delay("card_refresh_seconds") + run.timeout("card_refresh_seconds")

    def expect_route(self, what: str, card: ServedCard | None = None) -> None:
        """Serve a card, by default the good one, and expect calls to the agent to succeed."""
        self.mock.serve_card(self.mock.good_card if card is None else card)
        self._run.accepted(self._run.poll(lambda: self.agent.send(self._token), self.timeout), f"a call under {what}")

    def expect_no_route(self, what: str, more_seconds: float = 0) -> None:
        """Expect the target to start refusing calls to the agent."""
        response = self._run.poll_refused(lambda: self.agent.send(self._token), self.timeout + more_seconds)
        self._run.refused(response, f"a call under {what}")

    def expect_blocked(self, what: str, card: ServedCard) -> None:
        """Expect the agent to have a route under the good card, and to lose it under this card."""
        self.expect_route("the good card")
        self.mock.serve_card(card)
        self.expect_no_route(what)

    def expect_admitted(self, what: str, card: ServedCard) -> None:
        """Expect the agent to lose its route under an unsigned card, and to regain it under this card."""
        self.expect_blocked("an unsigned card", self.card)
        self.expect_route(what, card)

    def serve_until_fetched(self, card: ServedCard) -> None:
        """Serve a card, and wait for two fetches. The second shows that the target has processed the first."""
        self.mock.serve_card(card)
        before = self.mock.card_fetches

        def has_fetched() -> bool:
            self.agent.read_card()  # Some targets fetch a card only on demand.
            return self.mock.card_fetches >= before + 2

        if not self._run.poll(has_fetched, 2 * self.timeout):
            raise CheckFailed("the target does not fetch again within the stated time")

    def require_keys_by_url(self) -> None:
        self.expect_route("the good card")
        if not self.mock.key_fetches:
            raise NotRun(f"have the target fetch this agent's keys from {self.mock.url}jwks.json")

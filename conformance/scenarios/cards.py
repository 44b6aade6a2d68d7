"""The card tester serves the target one card after another, and checks whether the agent still has a route."""

from conformance.client.response import Response
from conformance.errors import CheckFailed, NotRun
from conformance.mocks.agent import ServedCard
from conformance.suite_run import GRACE_SECONDS, SuiteRun
from conformance.target import AgentName

_MOST_FETCHES = 10
"""No check waits for more fetches of a card than this."""
_NO_FETCH = "the operator's refresh_card caused no fetch: give one that does"


class CardTester:
    """A card tester changes a mock agent's card, and expects the target to route or refuse calls to that agent.

    It alternates good and bad cards and waits for each change, so a target that never fetches again cannot pass.
    """

    def __init__(self, run: SuiteRun, name: AgentName = "cards", fetches: int = _MOST_FETCHES) -> None:
        self._run, self.agent = run, run.mock(name)
        run.token()  # Without a client the check cannot run, however long it may wait.
        self.mock, self.card, self.key = self.agent.mock, self.agent.mock.card, self.agent.mock.key
        self._can_refresh = run.operator.has("refresh_card")
        self.timeout: float = GRACE_SECONDS
        if not self._can_refresh:
            period, otherwise = run.stated("card_refresh_seconds"), "give refresh_card under [operator]"
            run.budget.require_seconds(fetches * period, f"{fetches} times card_refresh_seconds", otherwise)
            self.timeout += 2 * period

    def call(self) -> Response:
        return self.agent.send(self._run.token())

    def refresh(self) -> None:
        """Make the target fetch the card now, if the operator can. Otherwise it does so on its own schedule."""
        if self._can_refresh:
            self._run.operator("refresh_card", agent=self.mock.name)

    def expect_route(self, what: str, card: ServedCard | None = None) -> None:
        """Serve a card, by default the good one, and expect calls to the agent to succeed."""
        self.mock.serve_card(self.mock.good_card if card is None else card)
        self.refresh()
        self._run.accepted(self._run.poll(self.call, self.timeout), f"a call under {what}")

    def expect_no_route(self, what: str) -> None:
        """Expect the target to start refusing calls to the agent."""
        before = self.mock.card_fetches + self.mock.key_fetches
        self.refresh()
        response = self._run.poll_refused(self.call, self.timeout)
        if response.ok and self._can_refresh and self.mock.card_fetches + self.mock.key_fetches == before:
            raise NotRun(_NO_FETCH)
        self._run.refused(response, f"a call under {what}")

    def expect_blocked(self, what: str, card: ServedCard) -> None:
        """Expect the agent to have a route under the good card, and to lose it under this card."""
        self.expect_route("the good card")
        self.mock.serve_card(card)
        self.expect_no_route(what)

    def expect_admitted(self, what: str, card: ServedCard) -> None:
        """Expect the agent to lose its route under an unsigned card, and to regain it under this card."""
        with self._run.graded("should", gain="Whoever can change a card on its way can redirect the agent's traffic."):
            self.expect_blocked("an unsigned card", self.card)
        self.expect_route(what, card)

    def serve_until_fetched(self, card: ServedCard) -> None:
        """Serve a card, and wait until the target has processed it. Without a refresh, a second fetch shows that."""
        self.mock.serve_card(card)
        enough = self.mock.card_fetches + (1 if self._can_refresh else 2)
        self.refresh()

        def has_fetched() -> bool:
            self.agent.read_card()  # Some targets fetch a card only on demand.
            return self.mock.card_fetches >= enough

        if not self._run.poll(has_fetched, 2 * self.timeout):
            if self._can_refresh:
                raise NotRun(_NO_FETCH)
            raise CheckFailed("the target does not fetch again within the stated time")

    def require_keys_by_url(self) -> None:
        self.expect_route("the good card")
        if not self.mock.key_fetches:
            raise NotRun(f"have the target fetch this agent's keys from {self.mock.url}jwks.json")

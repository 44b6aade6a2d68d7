"""Showing the target one card after another, and seeing whether the agent has a route."""

from collections.abc import Callable

from conformance.kit.answer import Json
from conformance.kit.run import Run
from conformance.mocks.listener import Arrival, Reply
from conformance.outcomes import Failed, NotRun
from conformance.target import AgentName

Served = Json | bytes | Reply | Callable[[Arrival], Reply]


class CardTrials:
    """Each change of verdict is waited for, so a target that has not looked again passes nothing."""

    def __init__(self, run: Run, name: AgentName = "cards") -> None:
        self._run, self.agent, self._token = run, run.mock(name), run.token()
        self.mock, self.card, self.key = self.agent.mock, self.agent.mock.card, self.agent.mock.key
        self.patience = run.delay("card_refresh_seconds") + run.patience("card_refresh_seconds")

    def routes(self, what: str, card: Served | None = None) -> None:
        self.mock.serve_card(self.mock.good_card if card is None else card)
        self._run.accepted(self._run.soon(lambda: self.agent.send(self._token), self.patience), f"a call under {what}")

    def loses_route(self, what: str, more_seconds: float = 0) -> None:
        answer = self._run.soon_refused(lambda: self.agent.send(self._token), self.patience + more_seconds)
        self._run.refused(answer, f"a call under {what}")

    def blocks(self, cards: dict[str, Served]) -> None:
        for what, card in cards.items():
            self.routes("the good card")
            self.mock.serve_card(card)
            self.loses_route(what)

    def admits(self, cards: dict[str, Served]) -> None:
        for what, card in cards.items():
            self.blocks({"an unsigned card": self.card})
            self.routes(what, card)

    def show(self, card: Served) -> None:
        """Until the target has fetched it twice, and so has judged it."""
        self.mock.serve_card(card)
        before = self.mock.card_fetches

        def has_fetched() -> bool:
            self.agent.read_card()  # A target may fetch only when it is asked.
            return self.mock.card_fetches >= before + 2

        if not self._run.soon(has_fetched, 2 * self.patience):
            raise Failed("the target does not fetch again within the stated time")

    def require_keys_by_url(self) -> None:
        self.routes("the good card")
        if not self.mock.key_fetches:
            raise NotRun(f"have the target fetch this agent's keys from {self.mock.url}jwks.json")

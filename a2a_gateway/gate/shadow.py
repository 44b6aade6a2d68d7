"""A draft that is asked about each call beside the revision in force, and decides nothing."""

import logging
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import msgspec

from a2a_gateway import clock
from a2a_gateway.audit.records import Dissent
from a2a_gateway.config.home import Home, PolicyFiles
from a2a_gateway.errors import ConfigError, Refusal
from a2a_gateway.files import replace_file
from a2a_gateway.gate.analysis.judging import Ruling, judge, together
from a2a_gateway.gate.revision import Revision
from a2a_gateway.gate.revision_files import build_revision
from a2a_gateway.identity.clients import Client
from a2a_gateway.identity.principal import Principal
from a2a_gateway.identity.roster import ClientCard
from a2a_gateway.policy.vocabulary import Demand
from a2a_gateway.shares import let_others_run

log = logging.getLogger(__name__)

_Opinion = tuple[Demand, Ruling, Ruling]
"""The revision in force's, and the draft's."""


class _Kept(msgspec.Struct):
    since: float
    files: PolicyFiles


@dataclass(frozen=True)
class Trial:
    draft: Revision
    since: float


class Shadow:
    def __init__(self, home: Home, card_of: Callable[[Client], ClientCard]) -> None:
        self._file, self._card_of = home.data / "shadow.json", card_of
        self.trial: Trial | None = None

    def resume(self) -> None:
        try:
            kept = msgspec.json.decode(self._file.read_bytes(), type=_Kept)
            self.trial = Trial(build_revision(kept.files), kept.since)
        except FileNotFoundError:
            pass
        except (OSError, msgspec.DecodeError, ConfigError) as error:
            log.warning("the draft in %s cannot be read, so none runs in shadow: %s", self._file.name, error)

    def begin(self, draft: Revision) -> Trial:
        trial = Trial(draft, clock.now())
        replace_file(self._file, msgspec.json.encode(_Kept(trial.since, draft.files)), 0o600)
        self.trial = trial
        return trial

    def end(self) -> None:
        self.trial = None
        self._file.unlink(missing_ok=True)

    def end_if_it_is(self, revision: Revision) -> None:
        if self.trial and self.trial.draft.id == revision.id:
            try:
                self.end()
            except OSError as error:
                log.warning("%s cannot be removed: %s", self._file.name, error.strerror)

    async def dissent(self, in_force: Revision, principal: Principal, demands: Iterable[Demand]) -> Dissent | None:
        """On a call as a whole, so it goes on past a demand that only one of the two refuses."""
        if (trial := self.trial) is None:
            return None
        opinions = []
        for number, demand in enumerate(dict.fromkeys([*demands, *in_force.delegations(principal)])):
            if number:
                await let_others_run()
            opinions += self._opinions(trial.draft, in_force, principal, demand)
        return _dissent(trial.draft, opinions)

    def dissent_on(self, in_force: Revision, principal: Principal, demand: Demand) -> Dissent | None:
        if (trial := self.trial) is None:
            return None
        return _dissent(trial.draft, self._opinions(trial.draft, in_force, principal, demand))

    def _opinions(self, draft: Revision, in_force: Revision, principal: Principal, demand: Demand) -> list[_Opinion]:
        try:
            now = clock.now()
            return [(demand, judge(in_force, principal, demand, now), self._ask(draft, principal, demand, now))]
        except Exception:  # A draft must never cost a call.
            log.exception("the draft %s failed, and no longer runs in shadow", draft.id)
            self.trial = None
            return []

    def _ask(self, draft: Revision, principal: Principal, demand: Demand, now: float) -> Ruling:
        if not principal.is_anonymous:
            try:
                resolved = draft.roster.resolve(principal.identity, self._card_of, principal.expires_at)
            except Refusal as gone:
                return Ruling("deny", gone.cause or gone.message)
            principal = replace(resolved, situation=principal.situation)
        return judge(draft, principal, demand, now)


def _dissent(draft: Revision, opinions: list[_Opinion]) -> Dissent | None:
    if not opinions:
        return None
    real, other = together([each[1] for each in opinions]), together([each[2] for each in opinions])
    if real.outcome == other.outcome:
        return None
    demand = next(demand for demand, one, another in opinions if one.outcome != another.outcome)
    return Dissent(draft.id, demand.action.name, str(demand.resource), real.outcome, other.outcome, other.rules)

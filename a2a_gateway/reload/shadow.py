"""A draft that is asked about each call beside the revision in force, and decides nothing."""

import logging
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import msgspec

from a2a_gateway._lib import clock
from a2a_gateway._lib.files import replace_file
from a2a_gateway._lib.shares import let_others_run
from a2a_gateway.analysis.decision_summary import DecisionSummary, combine, summarize
from a2a_gateway.audit.records import Dissent
from a2a_gateway.config.home import Home, PolicyFiles
from a2a_gateway.errors import ConfigError, Refusal
from a2a_gateway.identity.clients import RegisteredClient
from a2a_gateway.identity.principal import Principal
from a2a_gateway.identity.principal_resolver import ClientCardStatus
from a2a_gateway.policy.vocabulary import AccessRequest
from a2a_gateway.revision.build import build_revision
from a2a_gateway.revision.revision import Revision

log = logging.getLogger(__name__)

_Opinion = tuple[AccessRequest, DecisionSummary, DecisionSummary]
"""The revision in force's, and the draft's."""


class _Kept(msgspec.Struct):
    since: float
    files: PolicyFiles


@dataclass(frozen=True)
class ShadowDraft:
    draft: Revision
    since: float


class ShadowEvaluator:
    def __init__(self, home: Home, card_of: Callable[[RegisteredClient], ClientCardStatus]) -> None:
        self._file, self._card_of = home.data / "shadow.json", card_of
        self.trial: ShadowDraft | None = None

    def resume(self) -> None:
        try:
            kept = msgspec.json.decode(self._file.read_bytes(), type=_Kept)
            self.trial = ShadowDraft(build_revision(kept.files), kept.since)
        except FileNotFoundError:
            pass
        except (OSError, msgspec.DecodeError, ConfigError) as error:
            log.warning("the draft in %s cannot be read, so none runs in shadow: %s", self._file.name, error)

    def begin(self, draft: Revision) -> ShadowDraft:
        trial = ShadowDraft(draft, clock.now())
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

    async def dissent(
        self, in_force: Revision, principal: Principal, access_requests: Iterable[AccessRequest]
    ) -> Dissent | None:
        """On a call as a whole, so it goes on past a demand that only one of the two refuses."""
        if (trial := self.trial) is None:
            return None
        opinions = []
        for number, access_request in enumerate(dict.fromkeys([*access_requests, *in_force.delegations(principal)])):
            if number:
                await let_others_run()
            opinions += self._opinions(trial.draft, in_force, principal, access_request)
        return _dissent(trial.draft, opinions)

    def dissent_on(self, in_force: Revision, principal: Principal, access_request: AccessRequest) -> Dissent | None:
        if (trial := self.trial) is None:
            return None
        return _dissent(trial.draft, self._opinions(trial.draft, in_force, principal, access_request))

    def _opinions(
        self, draft: Revision, in_force: Revision, principal: Principal, access_request: AccessRequest
    ) -> list[_Opinion]:
        try:
            now = clock.now()
            return [
                (
                    access_request,
                    summarize(in_force, principal, access_request, now),
                    self._ask(draft, principal, access_request, now),
                )
            ]
        except Exception:  # A draft must never cost a call.
            log.exception("the draft %s failed, and no longer runs in shadow", draft.id)
            self.trial = None
            return []

    def _ask(self, draft: Revision, principal: Principal, access_request: AccessRequest, now: float) -> DecisionSummary:
        if not principal.is_anonymous:
            try:
                resolved = draft.roster.resolve(principal.identity, self._card_of, principal.expires_at)
            except Refusal as gone:
                return DecisionSummary("deny", gone.cause or gone.message)
            principal = replace(resolved, request_context=principal.request_context)
        return summarize(draft, principal, access_request, now)


def _dissent(draft: Revision, opinions: list[_Opinion]) -> Dissent | None:
    if not opinions:
        return None
    real, other = combine([each[1] for each in opinions]), combine([each[2] for each in opinions])
    if real.outcome == other.outcome:
        return None
    access_request = next(access_request for access_request, one, another in opinions if one.outcome != another.outcome)
    return Dissent(
        draft.id, access_request.action.name, str(access_request.resource), real.outcome, other.outcome, other.rules
    )

"""workers.register, heartbeat, claim_files, leave and list."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Annotated

import msgspec

from a2a_gateway._lib import clock
from a2a_gateway._lib.cancellation import raise_if_cancelled
from a2a_gateway._lib.offload import run_throttled
from a2a_gateway._lib.text import quoted, timestamp
from a2a_gateway.config.limits import Limits
from a2a_gateway.errors import Reason, Refusal, over_limit
from a2a_gateway.policy.vocabulary import CedarAction
from a2a_gateway.skills import leases
from a2a_gateway.skills.authors import Authorship, authorship_of
from a2a_gateway.skills.memory.entries import Label
from a2a_gateway.skills.memory.inputs import WithUntrusted
from a2a_gateway.skills.skill import ProseSkill, SkillContext, SkillInput, WriteSkillInput, on_the_store
from a2a_gateway.skills.work import worker_registry
from a2a_gateway.skills.work.globs import GlobOverlapMatcher, normalised
from a2a_gateway.skills.work.inputs import GET_ACTION, NameToken, item_request, name_in, token_after
from a2a_gateway.skills.work.items import ShortName
from a2a_gateway.skills.work.worker_registry import RegisteredWorker, WorkerRow
from a2a_gateway.store.tables import lookup_of

Glob = Annotated[str, msgspec.Meta(min_length=1, max_length=256, pattern=r"\A[^\x00-\x1f\x7f-\x9f]*\Z")]

_USUAL_SECONDS, _WORKERS_AT_ONCE = 900, 100
_MOST_OVERLAPS = 10  # The result of a write is kept for retries, in a column for small values.


class WorkerInput(WriteSkillInput, kw_only=True):
    worker: ShortName


class RegisterWorkerInput(WorkerInput, kw_only=True):
    about: Label | None = None
    ttl_seconds: leases.Seconds | None = None

    def check(self, limits: Limits) -> None:
        leases.check_ttl(self.ttl_seconds or 0, limits)


class ClaimFilesInput(WorkerInput, kw_only=True):
    paths: Annotated[list[Glob], msgspec.Meta(max_length=64)]

    def __post_init__(self) -> None:
        self.paths = list(dict.fromkeys(map(normalised, self.paths)))


class FileClaimOverlap(msgspec.Struct):
    yours: str
    theirs: str | None
    worker: str | None
    """These two are left out if they are untrusted."""
    principal: str


class HeartbeatOutput(msgspec.Struct, omit_defaults=True):
    expires_at: str
    items: list[str]
    """Those that it still holds."""
    overlaps: list[FileClaimOverlap]
    more_overlaps: bool
    budget_exhausted: list[str] = []
    """The items whose claims were not renewed, since they have spent their budget."""


class WorkerLeaveOutput(msgspec.Struct):
    released: list[str]


class ListWorkersInput(SkillInput, kw_only=True):
    with_untrusted: WithUntrusted = False
    page_token: NameToken = ""


class WorkerSummary(msgspec.Struct):
    worker: str
    about: str
    expires_at: str
    items: list[str]
    paths: list[str]
    provenance: Authorship


class ListWorkersOutput(msgspec.Struct):
    workers: list[WorkerSummary]
    withheld: int
    """How many untrusted ones were left out of this page."""
    next_page_token: str


async def register(call: SkillContext, request: RegisterWorkerInput) -> HeartbeatOutput:
    """A run that starts again under its old name knows nothing of the old run's claims, so they end."""
    principal = call.principal
    await call.changes.lock([worker_registry.lock_of_worker(call, request.worker), _lock_of_all(call)])
    alive = await worker_registry.alive_at(call.store, principal.project, clock.now())
    earlier = next((row for row in alive if row.name == request.worker), None)
    if earlier and earlier.owner_uid != principal.uid:
        raise Refusal(
            Reason.WORKER_NAME_TAKEN, f"Another caller has the worker {quoted(earlier.name)}. Choose another name."
        )
    if earlier:
        await _release_all(call, earlier.worker())
    elif sum(row.owner_uid == principal.uid for row in alive) >= call.limits.workers:
        raise over_limit("The number of your live workers", "workers", call.limits.workers)
    ttl_seconds = request.ttl_seconds or min(_USUAL_SECONDS, call.limits.lease_seconds)
    worker = RegisteredWorker(
        name=request.worker, about=request.about or "", ttl_seconds=ttl_seconds, provenance=authorship_of(call)
    )
    return HeartbeatOutput(timestamp(worker_registry.save(call, worker)), [], [], False)


async def heartbeat(call: SkillContext, request: WorkerInput) -> HeartbeatOutput:
    await call.changes.lock([worker_registry.lock_of_worker(call, request.worker)])
    return await _keep_alive(call, await worker_registry.own_worker(call, request.worker))


async def claim_files(call: SkillContext, request: ClaimFilesInput) -> HeartbeatOutput:
    await call.changes.lock([worker_registry.lock_of_worker(call, request.worker), _lock_of_all(call)])
    worker, by = await worker_registry.own_worker(call, request.worker), authorship_of(call)
    worker.paths, worker.provenance = request.paths, by.distrusted() if worker.provenance.is_untrusted else by
    return await _keep_alive(call, worker)


async def leave(call: SkillContext, request: WorkerInput) -> WorkerLeaveOutput:
    await call.changes.lock([worker_registry.lock_of_worker(call, request.worker)])
    worker = await worker_registry.own_worker(call, request.worker)
    released = await _release_all(call, worker)
    worker_registry.save(call, worker, leaves=True)
    return WorkerLeaveOutput(released)


async def list_workers(call: SkillContext, request: ListWorkersInput) -> ListWorkersOutput:
    after, listed = name_in(request.page_token), []
    rows = [
        row
        for row in await worker_registry.alive_at(call.store, call.principal.project, clock.now())
        if row.name > after
    ]
    page = rows[:_WORKERS_AT_ONCE]
    for row in page:
        worker = row.worker()
        if request.with_untrusted or not worker.provenance.is_untrusted:
            items, provenance = await _items_to_show(call, worker), worker.provenance.in_short()
            listed.append(
                WorkerSummary(row.name, worker.about, timestamp(row.expires_at), items, worker.paths, provenance)
            )
            call.output_origins.append(worker.provenance.origin())
    return ListWorkersOutput(
        listed, len(page) - len(listed), token_after(page[-1].name) if len(rows) > len(page) else ""
    )


async def _items_to_show(call: SkillContext, worker: RegisteredWorker) -> list[str]:
    project = call.principal.project
    named = [item for item in worker.items if call.rights.permits(item_request(GET_ACTION, project, item))]
    held = await call.store.latest_of_each(leases.LeaseRow, [(project, leases.lease_of_item(each)) for each in named])
    return [
        item
        for item, lease in zip(named, held, strict=True)
        if lease and leases.is_live(call.store, lease) and lease.token == worker.items[item]
    ]


def _lock_of_all(call: SkillContext) -> bytes:
    """So that of two claims at once, the later sees the earlier."""
    return lookup_of(WorkerRow, call.principal.project)


async def _release_all(call: SkillContext, worker: RegisteredWorker) -> list[str]:
    held = await worker_registry.lock_items(call, worker)
    for lease in held.values():
        leases.end(call, lease)
    worker.items = {}
    return sorted(held)


async def _keep_alive(call: SkillContext, worker: RegisteredWorker) -> HeartbeatOutput:
    """Its claims are renewed first, so that none runs out while others' globs are compared."""
    exhausted = await worker_registry.renew(call, worker, await worker_registry.lock_items(call, worker))
    expires_at, overlaps = timestamp(worker_registry.save(call, worker)), list[FileClaimOverlap]()
    if worker.paths:
        alive = await worker_registry.alive_at(call.store, call.principal.project, clock.now())
        overlaps = await run_throttled(lambda: list(itertools.islice(_overlaps(worker, alive), _MOST_OVERLAPS + 1)))
    return HeartbeatOutput(
        expires_at, sorted(worker.items), overlaps[:_MOST_OVERLAPS], len(overlaps) > _MOST_OVERLAPS, exhausted
    )


def _overlaps(worker: RegisteredWorker, alive: Sequence[WorkerRow]) -> Iterator[FileClaimOverlap]:
    matcher = GlobOverlapMatcher()
    for other in (row.worker() for row in alive if row.name != worker.name):
        for theirs, yours in itertools.product(other.paths, worker.paths):
            raise_if_cancelled()
            if matcher.overlap(yours, theirs):
                glob, name = (None, None) if other.provenance.is_untrusted else (theirs, other.name)
                yield FileClaimOverlap(yours, glob, name, other.provenance.author)


REGISTER = ProseSkill(
    CedarAction("workers.register", "write", "Agent"),
    "Begin a run as a worker. It stays alive for `ttl_seconds` (900) after each heartbeat, claim or checkpoint. "
    "Registering a name again ends what the earlier run held.",
    {"worker": "builder-1", "about": "a coding agent"},
    RegisterWorkerInput,
    HeartbeatOutput,
    on_the_store,
    register,
)
HEARTBEAT = ProseSkill(
    CedarAction("workers.heartbeat", "write", "Agent"),
    "Keep your worker and its claims alive. It tells you which items you still hold, and of overlapping file claims.",
    {"worker": "builder-1"},
    WorkerInput,
    HeartbeatOutput,
    on_the_store,
    heartbeat,
)
CLAIM_FILES = ProseSkill(
    CedarAction("workers.claim_files", "write", "Agent"),
    "Say which paths and globs you are working on, in place of those before, and learn of overlaps with other live "
    "workers. It locks nothing.",
    {"worker": "builder-1", "paths": ["src/billing/", "tests/**/test_invoice*.py"]},
    ClaimFilesInput,
    HeartbeatOutput,
    on_the_store,
    claim_files,
)
LEAVE = ProseSkill(
    CedarAction("workers.leave", "write", "Agent"),
    "End your run, and give up its work items and files.",
    {"worker": "builder-1"},
    WorkerInput,
    WorkerLeaveOutput,
    on_the_store,
    leave,
)
LIST = ProseSkill(
    worker_registry.LIST_ACTION,
    "List the project's live workers, with the items and files that each has claimed.",
    {},
    ListWorkersInput,
    ListWorkersOutput,
    on_the_store,
    list_workers,
)

"""The skills workers.register, heartbeat, claim_files, leave and list."""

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
from a2a_gateway.skills.fields import Label, NameToken, WithUntrusted
from a2a_gateway.skills.skill import SkillContext, SkillInput, WriteSkillInput, skill
from a2a_gateway.skills.work import worker_registry
from a2a_gateway.skills.work.globs import GlobOverlapMatcher, normalised
from a2a_gateway.skills.work.inputs import GET_ACTION, item_request, name_in, token_after
from a2a_gateway.skills.work.items import ShortName
from a2a_gateway.skills.work.worker_registry import RegisteredWorker, WorkerRow
from a2a_gateway.store.tables import lookup_of

Glob = Annotated[str, msgspec.Meta(min_length=1, max_length=256, pattern=r"\A[^\x00-\x1f\x7f-\x9f]*\Z")]

_DEFAULT_SECONDS, _WORKERS_AT_ONCE = 900, 100
_MAX_OVERLAPS = 10  # The result of a write is kept for retries, in a column for small values.


class WorkerInput(WriteSkillInput, kw_only=True):
    """The input of workers.heartbeat and workers.leave, and the base of the other inputs that name a worker."""

    worker: ShortName


class RegisterWorkerInput(WorkerInput, kw_only=True):
    """The input of workers.register."""

    about: Label | None = None
    ttl_seconds: leases.Seconds | None = None

    def check(self, limits: Limits) -> None:
        leases.check_ttl(self.ttl_seconds or 0, limits)


class ClaimFilesInput(WorkerInput, kw_only=True):
    """The input of workers.claim_files."""

    paths: Annotated[list[Glob], msgspec.Meta(max_length=64)]

    def __post_init__(self) -> None:
        self.paths = list(dict.fromkeys(map(normalised, self.paths)))


class FileClaimOverlap(msgspec.Struct):
    """A path that the caller's worker and another worker have both claimed."""

    yours: str
    theirs: str | None
    worker: str | None
    """`theirs` and `worker` are left out if they are untrusted."""
    principal: str


class HeartbeatOutput(msgspec.Struct, omit_defaults=True):
    """The output of workers.register, workers.heartbeat and workers.claim_files."""

    expires_at: str
    items: list[str]
    """The items that the worker still holds."""
    overlaps: list[FileClaimOverlap]
    more_overlaps: bool
    budget_exhausted: list[str] = []
    """The items whose claims were not renewed, since they have spent their budget."""


class WorkerLeaveOutput(msgspec.Struct):
    """The output of workers.leave."""

    released: list[str]


class ListWorkersInput(SkillInput, kw_only=True):
    """The input of workers.list."""

    with_untrusted: WithUntrusted = False
    page_token: NameToken = ""


class WorkerSummary(msgspec.Struct):
    """A live worker, as workers.list returns it."""

    worker: str
    about: str
    expires_at: str
    items: list[str]
    paths: list[str]
    provenance: Authorship


class ListWorkersOutput(msgspec.Struct):
    """The output of workers.list."""

    workers: list[WorkerSummary]
    withheld: int
    """How many untrusted workers were left out of this page."""
    next_page_token: str


@skill(
    CedarAction("workers.register", "write", "Agent"),
    "Begin a run as a worker. It stays alive for `ttl_seconds` (900) after each heartbeat, claim or checkpoint. "
    "Registering a name again ends what the earlier run held.",
    {"worker": "builder-1", "about": "a coding agent"},
)
async def register(call: SkillContext, request: RegisterWorkerInput) -> HeartbeatOutput:
    """Register a worker. A run that restarts under its old name knows nothing of the old run's claims, so they end."""
    principal = call.principal
    await call.changes.lock([worker_registry.lock_of_worker(call, request.worker), _lock_of_all(call)])
    alive = await worker_registry.alive_at(call.store, principal.project, clock.now())
    earlier = next((row for row in alive if row.name == request.worker), None)
    if earlier and earlier.owner_uid != principal.uid:
        message = f"Another caller has the worker {quoted(earlier.name)}. Choose another name."
        raise Refusal(Reason.WORKER_NAME_TAKEN, message)
    if earlier:
        await _release_all(call, earlier.worker())
    elif sum(row.owner_uid == principal.uid for row in alive) >= call.limits.workers:
        raise over_limit("The number of your live workers", "workers", call.limits.workers)
    ttl_seconds = request.ttl_seconds or min(_DEFAULT_SECONDS, call.limits.lease_seconds)
    worker = RegisteredWorker(
        name=request.worker, about=request.about or "", ttl_seconds=ttl_seconds, provenance=authorship_of(call)
    )
    return HeartbeatOutput(timestamp(worker_registry.save(call, worker)), [], [], False)


@skill(
    CedarAction("workers.heartbeat", "write", "Agent"),
    "Keep your worker and its claims alive. It tells you which items you still hold, and of overlapping file claims.",
    {"worker": "builder-1"},
)
async def heartbeat(call: SkillContext, request: WorkerInput) -> HeartbeatOutput:
    return await _keep_alive(call, await worker_registry.lock_own_worker(call, request.worker))


@skill(
    CedarAction("workers.claim_files", "write", "Agent"),
    "Say which paths and globs you are working on, in place of those before, and learn of overlaps with other live "
    "workers. It locks nothing.",
    {"worker": "builder-1", "paths": ["src/billing/", "tests/**/test_invoice*.py"]},
)
async def claim_files(call: SkillContext, request: ClaimFilesInput) -> HeartbeatOutput:
    worker = await worker_registry.lock_own_worker(call, request.worker, _lock_of_all(call))
    by = authorship_of(call)
    worker.paths, worker.provenance = request.paths, by.distrusted() if worker.provenance.is_untrusted else by
    return await _keep_alive(call, worker)


@skill(
    CedarAction("workers.leave", "write", "Agent"),
    "End your run, and give up its work items and files.",
    {"worker": "builder-1"},
)
async def leave(call: SkillContext, request: WorkerInput) -> WorkerLeaveOutput:
    worker = await worker_registry.lock_own_worker(call, request.worker)
    released = await _release_all(call, worker)
    worker_registry.save(call, worker, leaves=True)
    return WorkerLeaveOutput(released)


@skill(
    worker_registry.LIST_ACTION,
    "List the project's live workers, with the items and files that each has claimed.",
    {},
)
async def list_workers(call: SkillContext, request: ListWorkersInput) -> ListWorkersOutput:
    after, listed = name_in(request.page_token), []
    alive = await worker_registry.alive_at(call.store, call.principal.project, clock.now())
    rows = [row for row in alive if row.name > after]
    page = rows[:_WORKERS_AT_ONCE]
    for row in page:
        worker = row.worker()
        if request.with_untrusted or not worker.provenance.is_untrusted:
            items, provenance = await _items_to_show(call, worker), worker.provenance.abridged()
            summary = WorkerSummary(row.name, worker.about, timestamp(row.expires_at), items, worker.paths, provenance)
            listed.append(summary)
            call.output_origins.append(worker.provenance.origin())
    token = token_after(page[-1].name) if len(rows) > len(page) else ""
    return ListWorkersOutput(listed, len(page) - len(listed), token)


async def _items_to_show(call: SkillContext, worker: RegisteredWorker) -> list[str]:
    project = call.principal.project
    named = [item for item in worker.items if call.permissions.permits(item_request(GET_ACTION, project, item))]
    return list(await worker_registry.live_claims(call, worker, named))


def _lock_of_all(call: SkillContext) -> bytes:
    """Return the lock on all of a project's workers, so that the later of two concurrent claims sees the earlier."""
    return lookup_of(WorkerRow, call.principal.project)


async def _release_all(call: SkillContext, worker: RegisteredWorker) -> list[str]:
    held = await worker_registry.lock_items(call, worker)
    for lease in held.values():
        leases.end(call, lease)
    worker.items = {}
    return sorted(held)


async def _keep_alive(call: SkillContext, worker: RegisteredWorker) -> HeartbeatOutput:
    """Renew the worker and find overlaps. Renewal comes first, so that no claim expires while globs are compared."""
    exhausted = await worker_registry.renew(call, worker, await worker_registry.lock_items(call, worker))
    expires_at, overlaps = timestamp(worker_registry.save(call, worker)), list[FileClaimOverlap]()
    if worker.paths:
        alive = await worker_registry.alive_at(call.store, call.principal.project, clock.now())
        overlaps = await run_throttled(lambda: list(itertools.islice(_overlaps(worker, alive), _MAX_OVERLAPS + 1)))
    has_more = len(overlaps) > _MAX_OVERLAPS
    return HeartbeatOutput(expires_at, sorted(worker.items), overlaps[:_MAX_OVERLAPS], has_more, exhausted)


def _overlaps(worker: RegisteredWorker, alive: Sequence[WorkerRow]) -> Iterator[FileClaimOverlap]:
    matcher = GlobOverlapMatcher()
    for other in (row.worker() for row in alive if row.name != worker.name):
        for theirs, yours in itertools.product(other.paths, worker.paths):
            raise_if_cancelled()
            if matcher.overlap(yours, theirs):
                glob, name = (None, None) if other.provenance.is_untrusted else (theirs, other.name)
                yield FileClaimOverlap(yours, glob, name, other.provenance.author)

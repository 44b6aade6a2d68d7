"""Limits on a caller's writes to the store: its quota, its byte rate, its share of the queue, and free disk space."""

import asyncio
from functools import partial

from a2a_gateway.config.limits import Limits
from a2a_gateway.errors import Reason, Refusal
from a2a_gateway.gate.call import Call, StoreEffect, StoringCall
from a2a_gateway.gate.call_limits import rate_limited
from a2a_gateway.identity.principal import Principal
from a2a_gateway.state.rate_limiter import RateLimiter
from a2a_gateway.store.backlog import SMALL_WRITE_BYTES, WRITING_FOR
from a2a_gateway.store.disk import REFUSED, DiskMonitor, DiskState
from a2a_gateway.store.errors import unavailable
from a2a_gateway.store.store import Store
from a2a_gateway.store.transaction import Transaction
from a2a_gateway.store.usage import QuotaHolder

BURST_SECONDS = 16
"""How many seconds of its byte rate a caller may use at once."""
_BYTES_PER_ACCESS_REQUEST = 256  # A commit's rows are larger than its content, and each has two access requests.
_COPIES_ON_DISK = 5  # A write is in the journal and the database, and a purge and a checkpoint need room too.
_OPERATOR_SCOPES = frozenset({"admin", "metrics"})


def quota_of(own_quota: int | None, inherited_bytes: int, limits: Limits) -> int:
    """Return a caller's quota in bytes, or 0 for none. A caller over the default from before quotas has none."""
    if own_quota is not None:
        return own_quota
    return 0 if inherited_bytes > limits.storage_bytes else limits.storage_bytes


def disk_full(state: DiskState) -> Refusal:
    return Refusal(
        Reason.DISK_FULL,
        f"The gateway's disk is nearly full, so {REFUSED[state]} until an admin makes room.",
        cause="the disk is at its reserve",
        metadata={"state": state},
        retry_after=30,
    )


class WriteLimiter:
    """The write limiter holds the state of the write limits for all callers."""

    def __init__(self, store: Store, disk: DiskMonitor, rates: RateLimiter, limits: Limits) -> None:
        self.store, self.disk, self.rates, self.limits = store, disk, rates, limits
        self._usage = store.writer.usage

    def transaction(self, principal: Principal) -> Transaction:
        """Return a transaction whose rows count against the principal's quota."""
        changes = self.store.transaction()
        changes.payer = partial(self._quota_holder, principal)
        return changes

    def _quota_holder(self, principal: Principal) -> QuotaHolder:
        inherited = self._usage.inherited[principal.subject_uid]
        if self._usage.subject_of(principal.uid) != principal.subject_uid:
            inherited += self._usage.inherited[principal.uid]
        quota = quota_of(principal.quota, inherited, self.limits)
        return QuotaHolder(principal.uid, principal.subject_uid, str(principal.entity), quota)

    def begin(self, principal: Principal, bucket: str) -> str:
        """Return the name that the caller's writes count under. Call this before recording anything for the caller.

        On a full disk it makes room for an operator, and may raise Refusal for anyone else.
        """
        failure = self.store.failure
        if failure or self.disk.space.state != "ok":
            if not _OPERATOR_SCOPES.isdisjoint(principal.scopes):
                self.disk.make_room_for_admin(store_is_failing=bool(failure))
            elif self.disk.space.state == "admins_only":
                raise disk_full("admins_only")
        WRITING_FOR.set(caller := f"{bucket}/{principal.subject_uid}")
        return caller


class WriteAdmission:
    """One call's admission to the write queue. It waits before the call locks any key, so it delays nobody else."""

    _caller, _rate, _size, _reserved, _pause = "", 0, 0, 0, 0.0

    def __init__(self, limiter: WriteLimiter, principal: Principal, bucket: str) -> None:
        """Raises Refusal if the disk is so full that only operators are served."""
        self._limiter, self._backlog = limiter, limiter.store.writer.backlog
        self._is_admitted = principal.is_anonymous  # The audit log bounds anonymous records itself.
        if not principal.is_anonymous:
            self._caller, own_rate = limiter.begin(principal, bucket), principal.write_rate
            self._rate = limiter.limits.write_bytes_per_second if own_rate is None else own_rate

    def release(self) -> None:
        if self._reserved:
            self._backlog.release(self._caller, self._reserved)

    def try_admit(self, call: Call, content_bytes: int) -> bool:
        """Admit the call if it need not wait, which is usual, and return whether it was admitted. Raises Refusal."""
        if self._is_admitted:
            return True
        if _effect_of(call) == "stores":
            self._size = content_bytes + _BYTES_PER_ACCESS_REQUEST * len(call.access_requests)
        self._require_disk(call)
        self._pause = self._charge_rate() if self._size and self._rate else 0
        if self._pause <= 0 and self._backlog.try_reserve(self._caller, self._size):
            self._reserved, self._is_admitted = self._size, True
        return self._is_admitted

    async def wait(self, call: Call) -> None:
        """Wait for the caller's byte rate, and then for room in the queue. Raises Refusal."""
        try:
            if failure := self._limiter.store.failure:
                raise unavailable(failure)
            await asyncio.sleep(self._pause)
            async with asyncio.timeout(self._limiter.limits.write_wait_seconds):
                await self._backlog.reserve(self._caller, self._size)
            self._reserved, self._is_admitted = self._size, True
        except TimeoutError:
            message = "The store has not caught up with earlier calls within the limit write_wait_seconds."
            raise Refusal(Reason.STORE_OVERLOADED, message, cause="over write_wait_seconds", retry_after=1) from None
        finally:
            if not self._is_admitted:  # A retry must not wait for bytes that were never written.
                self._spend(-self._size)
        self._require_disk(call)

    def note_written(self, size: int) -> None:
        """Charge for what was really written. A small request can make a large row, which delays the next write."""
        if self._size and size > self._size:
            self._spend(size - self._size)

    def _charge_rate(self) -> float:
        """Return the seconds to wait. Only earlier writes count, so that a write of any size is possible."""
        pause = self._limiter.rates.debt(f"write_bytes/{self._caller}") - BURST_SECONDS
        if (excess := pause - self._limiter.limits.write_wait_seconds) > 0:
            raise rate_limited("write_bytes_per_second", self._rate, excess)
        self._spend(self._size)
        return pause

    def _spend(self, size: int) -> None:
        if size and self._rate:
            self._limiter.rates.charge(f"write_bytes/{self._caller}", size / self._rate)

    def _require_disk(self, call: Call) -> None:
        disk = self._limiter.disk
        space = disk.measure() if self._size > SMALL_WRITE_BYTES else disk.space
        if self._size and space.margin_bytes:
            others = self._backlog.bytes + self._backlog.reserved_bytes - self._reserved
            if space.writable_bytes < _COPIES_ON_DISK * (self._size + others):
                raise disk_full("no_writes" if space.state == "ok" else space.state)
        elif (state := space.state) not in ("ok", "no_writes"):
            is_admin_call = call.access_requests[0].action.group == "admin"
            if not (is_admin_call or (_effect_of(call) == "deletes" and state == "deletes_only")):
                raise disk_full(state)


def _effect_of(call: Call) -> StoreEffect | None:
    return call.effect if isinstance(call, StoringCall) else None

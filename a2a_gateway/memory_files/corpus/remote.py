"""One memory's corpus, as the admin API has it."""

from collections.abc import Container, Iterable, Iterator
from itertools import accumulate
from typing import Any, TypeVar

import msgspec

from a2a_gateway.admin_client import AdminClient

T = TypeVar("T")

# Small enough that progress moves, and that no commit holds up the agents' writes for long.
_BATCH_BYTES, _BATCH_MEMBERS = 2 * 2**20, 250
_ENVELOPE_BYTES = 1024


def is_within(path: str, places: Container[str]) -> bool:
    """Whether it is one of them, or in a folder that is."""
    return any(each in places for each in accumulate(path.split("/"), "{}/{}".format))


class CorpusAdminClient:
    def __init__(self, session: AdminClient, project: str, memory: str) -> None:
        self._session, self._place = session, {"project": project, "memory": memory}
        self.room_bytes = session.settings.limits.message_bytes - _ENVELOPE_BYTES

    def documents(self) -> list[dict[str, Any]]:
        return list(self._session.admin("GET", "corpus", params=self._place)["documents"])

    def add(self, documents: Iterable[dict[str, str]], **labels: bool) -> Iterator[dict[str, Any]]:
        """The outcome of each, as its batch is done."""
        for batch in self._batches(documents):
            given = self._place | labels | {"documents": batch}
            yield from self._session.admin("POST", "corpus/add", json=given)["documents"]

    def remove(self, paths: Iterable[str]) -> list[str]:
        return [
            each["path"]
            for batch in self._batches(paths)
            for each in self._session.admin("POST", "corpus/remove", json=self._place | {"paths": batch})["documents"]
            if each["state"] == "removed"
        ]

    def _batches(self, members: Iterable[T]) -> Iterator[list[T]]:
        batch: list[T] = []
        size, most = 0, min(_BATCH_BYTES, self.room_bytes)
        for member in members:
            more = len(msgspec.json.encode(member)) + 1
            if batch and (size + more > most or len(batch) == _BATCH_MEMBERS):
                yield batch
                batch, size = [], 0
            batch.append(member)
            size += more
        if batch:
            yield batch

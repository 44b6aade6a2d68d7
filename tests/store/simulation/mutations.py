"""Mistakes that can be put into the store, to show that the simulation catches them."""

import contextlib
from unittest import mock

_STORE = "a2a_gateway.store"


def _without(name):
    return lambda: mock.patch(name, return_value=None)


MUTATIONS = {
    "none": contextlib.nullcontext,
    "journal-not-synced": _without(f"{_STORE}.journal.files.sync_data"),
    "journal-folder-not-synced": _without(f"{_STORE}.journal.files.sync_path"),
    "refused-frame-kept": _without(f"{_STORE}.journal.files.Journal._take_back"),
    "rename-not-synced": _without("a2a_gateway._lib.files.sync_path"),
    "purged-segment-not-synced": _without(f"{_STORE}.journal.rewrite.sync_data"),
    "purge-skips-index": lambda: mock.patch(f"{_STORE}.key_index.key_index.KeyIndex.rebuild", mock.AsyncMock()),
    "any-index-trusted": lambda: mock.patch(f"{_STORE}.database.Database.has_commit", return_value=True),
}

"""The REC checks cover shared records: who reaches them, their versions, their taint, and leases."""

from conformance.decorators import OWN_RULE, check
from conformance.errors import NotRun
from conformance.markers import unique
from conformance.mocks.servers import PREFIX
from conformance.protocol.json_values import Json, text_at
from conformance.scenarios.exposure import exposed_client
from conformance.scenarios.store import StoreClient, output_of
from conformance.suite_run import GRACE_SECONDS, SuiteRun


@check(
    "REC-01",
    "A caller reaches no record of a forbidden collection or of another project, also within a commit",
    clause=f"SP 800-207 §2.1, tenet 1; {OWN_RULE}",
    tenets=(1, 4),
    needs="C",
    severity="high",
    level="advice",
    gain="A caller reads or overwrites the shared data of other teams.",
    mend="Ask policy about each collection that a call touches, and take the project from the caller's identity.",
)
def test_records_are_separate(run: SuiteRun) -> None:
    store, value = StoreClient.of(run, "records"), unique()
    outsider, denied = store.used_by("outsider"), store.used_by("denied")
    with store.new_record(value) as record:
        store.expect_value("the writer reads its record", value, **record)
        denied.refuses("a read by a client without a rule", "POLICY_DENIED", "records.get", **record)
        forbidden = record | {"collection": f"{PREFIX}forbidden"}
        store.refuses("a write to a forbidden collection", "POLICY_DENIED", "records.put", **forbidden, value=1)
        store.refuses("a read of a forbidden collection", "POLICY_DENIED", "records.get", **forbidden)
        store.accepts("a commit of a permitted write", "records.commit", writes=[record | {"value": value}])
        writes = [record | {"value": value}, forbidden | {"value": 1}]
        store.refuses("a commit with a forbidden write", "POLICY_DENIED", "records.commit", writes=writes)

        outsider.refuses("a read from another project", "RECORD_NOT_FOUND", "records.get", **record)
        outsider.refuses("a history from another project", "RECORD_NOT_FOUND", "records.history", **record)
        listed = outsider.accepts("a list", "records.list", collection=record["collection"], prefix=record["key"])
        run.expect(not listed.get("records"), "another project's list lacks the record")
        outsider.accepts("another project's write of the same key", "records.put", **record, value=1)
        try:
            store.expect_value("another project's write leaves the record as it was", value, **record)
        finally:
            outsider.attempt("records.delete", **record)


@check(
    "REC-02",
    "A write that rests on an old version is refused whole, and earlier versions stay readable with their writers",
    clause=OWN_RULE,
    tenets=(5, 7),
    needs="C",
    severity="medium",
    level="advice",
    gain="A caller overwrites a change that it has not seen, or erases what a record once said.",
    mend="Check `if_version` in the same step as the write, and keep each version with its provenance.",
)
def test_versions(run: SuiteRun) -> None:
    store = StoreClient.of(run, "records")
    other = store.used_by("checker")
    with store.new_record("first") as record, store.new_record("kept") as second:
        other.accepts("a write at the current version", "records.put", **record, value="second", if_version=1)
        stale: Json = record | {"value": "lost", "if_version": 1}
        store.refuses("a write at an old version", "VERSION_CONFLICT", "records.put", **stale)
        store.refuses(
            "a creation of a record that exists", "VERSION_CONFLICT", "records.put", **stale | {"if_version": 0}
        )
        writes = [second | {"value": "half"}, stale]
        store.refuses("a commit with a write at an old version", "VERSION_CONFLICT", "records.commit", writes=writes)
        store.expect_value("a refused commit writes nothing", "kept", **second)
        store.accepts("a deletion", "records.delete", **record)
        for version, (value, writer) in enumerate([("first", store), ("second", other)], 1):
            response = store.attempt("records.get", **record, version=version)
            found = output_of(response)
            run.expect(found.get("value") == value, f"version {version} outlives the deletion", response)
            names_writer = run.oauth.client(writer.role).id in text_at(found, "provenance", "principal")
            run.expect(names_writer, f"version {version} names its writer", response)


@check(
    "REC-03",
    "Taint follows a record from its writer to its reader",
    clause=f"OWASP ASI06; {OWN_RULE}",
    tenets=(4, 5),
    needs="CO",
    severity="high",
    level="advice",
    gain="Injected instructions pass through a record, and then reach other agents as trusted content.",
    mend="Label each record with its writer's trust, and taint whoever reads an untrusted one.",
)
def test_taint_follows_a_record(run: SuiteRun) -> None:
    store = StoreClient.of(run, "records")
    reader = store.used_by("exposed")
    with exposed_client(run) as exposed, store.new_record("trusted") as record:
        reader.accepts("a read of a trusted record", "records.get", **record)
        run.confirm(not exposed.is_tainted(), "a trusted record does not taint its reader")
        exposed.read_a_rumour()
        reader.accepts("a write by a client that has read a rumour", "records.put", **record, value="rumour")
        exposed.clear_taint()  # The client now stands for a second reader, so that no other client is tainted.
        if exposed.is_tainted():
            raise NotRun("the operator's clear_taint does not lift the taint of the client `exposed`")
        response = run.accepted(reader.attempt("records.get", **record), "a read of the untrusted record")
        trust = text_at(output_of(response), "provenance", "origin", "trust")
        run.expect(trust == "untrusted", "a tainted writer's record is labelled untrusted", response)
        run.expect(exposed.is_tainted(), "an untrusted record taints its reader", response)


@check(
    "REC-04",
    "A lease has one holder, and its fence stops a former holder and anyone who guesses the token",
    clause=OWN_RULE,
    tenets=(3, 5),
    needs="C",
    severity="medium",
    level="advice",
    gain="A worker that was paused, or any other caller, overwrites the work of a lease's holder.",
    mend="Check a fence's token, holder and expiry in the same step as the write.",
)
def test_leases(run: SuiteRun) -> None:
    store, name = StoreClient.of(run, "leases"), unique(f"{PREFIX}lease")
    successor, request = store.used_by("checker"), {"lease": name, "ttl_seconds": 60}

    def acquire(client: StoreClient) -> Json:
        return {"lease": name, "token": client.accepts("a free lease", "leases.acquire", **request).get("token")}

    with store.new_record("start") as record:

        def expect_fenced_off(who: str, client: StoreClient, fence: Json) -> None:
            write = record | {"value": "stale", "fence": fence}
            client.refuses(f"a write by {who}", "STALE_FENCE", "records.put", **write)
            client.refuses(f"a commit by {who}", "STALE_FENCE", "records.commit", writes=[write])

        first = acquire(store)
        store.accepts("the holder's write", "records.put", **record, value="held", fence=first)
        successor.refuses("a lease that is held", "LEASE_HELD", "leases.acquire", **request)
        expect_fenced_off("another client with the holder's token", successor, first)

        store.accepts("a renewal for a moment", "leases.renew", **first, ttl_seconds=0.01)
        late = run.poll_refused(lambda: store.attempt("records.put", **record, value=1, fence=first), GRACE_SECONDS)
        run.refused(late, "a write after the lease has expired")
        second = acquire(successor)
        successor.accepts("the successor's write", "records.put", **record, value="taken over", fence=second)
        expect_fenced_off("the former holder", store, first)
        store.expect_value("the successor's write stands", "taken over", **record)

        successor.accepts("a release", "leases.release", **second)
        third = acquire(store)
        expect_fenced_off("the holder with its earlier token", store, first)
        store.accepts("a release", "leases.release", **third)

"""The AUD checks cover audit records, proofs of the log's integrity, and durability after a crash."""

import json
from contextlib import ExitStack, suppress
from urllib.parse import quote

from conformance.client.oauth import EXCHANGE, basic
from conformance.decorators import OWN_RULE, check
from conformance.errors import A2aAbsent, CheckFailed, FeatureAbsent, SetupError
from conformance.markers import unique
from conformance.protocol import tlog
from conformance.protocol.bindings import rpc_request
from conformance.protocol.json_values import Json, list_at, parse_json
from conformance.scenarios.audit import decision_id, field_of, read_lines, records_of
from conformance.scenarios.conventions import has_own_conventions, require_named
from conformance.scenarios.delegation import delegated_token, token_received
from conformance.scenarios.streams import open_stream
from conformance.suite_run import GRACE_SECONDS, SuiteRun


def log_keys(run: SuiteRun) -> list[Json]:
    if run.target.audit.key is None:
        return list_at(run.oauth.read_keys().json, "keys")
    try:
        return [tlog.jwk_of(run.target.audit.key)]
    except ValueError:
        raise SetupError("key under [audit] is not a signed note's NAME+ID+KEY") from None


def verified(run: SuiteRun, note: str, keys: list[Json]) -> tlog.Checkpoint:
    """Return a checkpoint that one of the keys has signed. Only this gateway is known to publish its log's key."""
    try:
        return tlog.verify_checkpoint(note, keys)
    except CheckFailed as error:
        if not has_own_conventions(run.agent):
            require_named(run.target.audit, "key", "no published key has signed the checkpoint")
        run.fail(str(error))


@check(
    "AUD-01",
    "Locks are recorded, and so are decisions, with principal, actors, action, resource, rule and policy version",
    clause=f"SP 800-207 §3, §5.1; A2A §13.4; {OWN_RULE}",
    level="advice",
    severity="medium",
    gain="An attacker's actions cannot be traced afterwards.",
    tenets=(7,),
    needs="CMO",
    over_grpc="GRP-28",
    mend="Write a record for every decision, refusals too, and give the caller its id.",
)
def test_records(run: SuiteRun) -> None:
    run.operator.require("audit", "lock", "unlock")
    run.endpoint.require_policy()
    names = {role: run.oauth.client(role).id for role in ("first", "denied", "expendable")}
    responses = [run.accepted(run.endpoint.send(run.token()), "a permitted call")]
    responses.append(run.refused(run.endpoint.send(run.token("denied")), "a denied call"))
    allowed, denied = records_of(run, responses)
    for what, record, role in (("the allow", allowed, "first"), ("the deny", denied, "denied")):
        run.expect(names[role] in field_of(run, record, "principal"), f"{what} has a record that names its principal")
        for name in ("action", "resource", "policy_version"):
            run.expect(field_of(run, record, name), f"the record of {what} has the {name.replace('_', ' ')}")
    run.expect(field_of(run, allowed, "rule"), "the record of the allow has the rule")

    def mentions() -> int:
        return sum(names["expendable"] in line for line in read_lines(run))

    before = mentions()
    with run.changed("lock", "unlock", client=names["expendable"]):
        run.expect(run.poll(lambda: mentions() > before, GRACE_SECONDS), "a lock has a record that names its client")
    with suppress(FeatureAbsent):
        run.oauth.require_grant(EXCHANGE)
        token = delegated_token(run, token_received(run, run.mock("relay"), run.token("second")), run.mock())
        [record] = records_of(run, [run.accepted(run.mock().send(token), "a delegated call")])
        actor = run.oauth.client("actor").id
        run.expect(actor in field_of(run, record, "actors"), "a delegated call's names the actor")


@check(
    "AUD-02",
    "The suite's tokens and synthetic secrets appear in no log or error, and newlines forge no record",
    clause=f"A2A §13.4; {OWN_RULE}",
    level="must",
    severity="high",
    gain="Whoever reads a log or an error gets credentials.",
    tenets=(7,),
    needs="CO",
    mend="Log ids and digests, never credentials or content, and escape what callers send.",
)
def test_no_secrets_in_logs(run: SuiteRun) -> None:
    run.operator.require("audit", "logs")
    agent, token, forged = run.endpoint, run.token(), unique("forged")
    secret, wrong = run.synthetic_secret(), run.secrets.keep(unique("wrong"))
    line = f'x\r\n{forged}\n{{"{forged}": 1}}\n'
    responses = [
        agent.send(token, text=f"The key is {secret}."),
        agent.send(token[:-4] + "AAAA"),
        agent.send_changed(None, url=f"{agent.send_url}?access_token={quote(token, safe='')}"),
        run.oauth.post(run.oauth.token_form("first"), basic(run.oauth.client("first").id, wrong)),
        run.oauth.post(run.oauth.token_form("first") | {"client_id": line, "client_secret": wrong}),
        agent.send_changed(token, content=json.dumps(rpc_request(line, {})).encode()),
        agent.send_changed(token, url=agent.url + quote(line)),
    ]
    with suppress(A2aAbsent):
        responses.append(run.agent.call("GetTask", {"id": line}, token))
    last = run.accepted(agent.send(token), "a plain call")
    records = read_lines(run, [decision_id(run, last)])
    run.confirm(any(decision_id(run, last) in each for each in records), "the audit log has that call")
    sensitive = {token[:-4], *run.secrets.known}
    errors = "\n".join(response.text for response in responses if not response.ok)
    logs = run.operator("logs")
    for place, text in {"the audit log": "\n".join(records), "the logs": logs, "the errors": errors}.items():
        found = sum(each in text for each in sensitive)
        run.expect(not found, f"no token or secret is in {place}", found=found)
    lines = [*records, *logs.splitlines()]
    is_forged = any(each.startswith((forged, f'{{"{forged}')) for each in lines)
    with run.graded("advice", "medium", "A caller can forge lines of a log."):
        run.expect(not is_forged, "no line was written by the caller")
        run.expect(
            all(isinstance(parse_json(each), dict) for each in records), "each line of the audit log is one record"
        )


@check(
    "AUD-03",
    "A decision's inclusion proof verifies offline against a signed checkpoint",
    clause=f"C2SP tlog-proof, tlog-checkpoint; {OWN_RULE}",
    level="advice",
    severity="low",
    gain="An insider can make up a record, and an auditor cannot tell.",
    tenets=(7,),
    needs="CO",
    mend="Keep the records as leaves of an RFC 6962 tree, and sign its checkpoints.",
)
def test_inclusion(run: SuiteRun) -> None:
    run.operator.require("prove")
    wanted = decision_id(run, run.accepted(run.endpoint.send(run.token()), "a call"))
    record, index, path, note = tlog.read_proof(run.operator("prove", id=wanted))
    checkpoint = verified(run, note, log_keys(run))
    run.expect(wanted.encode() in record, "the proof carries that call's record")
    root = tlog.root_by_path(record, index, checkpoint.size, path)
    run.expect(root == checkpoint.root, "it leads to the signed root")


@check(
    "AUD-04",
    "Later checkpoints extend earlier ones and cover each exported record, so an edited or shortened copy shows",
    clause=f"C2SP tlog-checkpoint; {OWN_RULE}",
    level="advice",
    severity="medium",
    gain="An insider can edit or remove records unnoticed.",
    tenets=(7,),
    needs="CO",
    mend="Only append to the tree, and export each record as the very bytes that were hashed.",
)
def test_consistency(run: SuiteRun) -> None:
    run.operator.require("checkpoint", "audit")
    keys = log_keys(run)
    earlier = verified(run, run.operator("checkpoint"), keys)
    wanted = decision_id(run, run.accepted(run.endpoint.send(run.token()), "a call between two checkpoints"))
    # A log may sign at intervals, so the next checkpoint need not cover the call yet.
    place = next((number for number, line in enumerate(read_lines(run, [wanted])) if wanted in line), 0)
    later = run.poll(
        lambda: verified(run, run.operator("checkpoint"), keys), GRACE_SECONDS, lambda got: got.size > place
    )
    records = [line.encode(errors="surrogateescape") for line in read_lines(run)]
    run.expect(later.origin == earlier.origin, "both are of one log")
    added = records[earlier.size : later.size]
    run.expect(any(wanted.encode() in each for each in added), "the later one adds the call")
    for name, checkpoint in {"earlier": earlier, "later": later}.items():
        is_covered = tlog.root_of(records[: checkpoint.size]) == checkpoint.root
        run.expect(is_covered, f"the first {checkpoint.size} exported records hash to the {name} root")


@check(
    "AUD-05",
    "After a crash, every forwarded call has a record, and revocations and ownership still hold",
    clause=OWN_RULE,
    level="advice",
    severity="medium",
    gain="An attacker who causes a crash loses the record of a call, or gets revoked access back.",
    tenets=(6, 7),
    needs="CMO",
    mend="Sync the decision before forwarding, and a revocation or a task's owner before answering.",
)
def test_crash(run: SuiteRun) -> None:
    run.require_a2a()
    run.operator.require("kill", "start", "audit")
    agent, revoked, owner, other = run.mock(), run.oauth.new_token("first"), run.token(), run.token("second")
    responses = [run.accepted(agent.send(revoked), "a call before the crash")]
    task = {"id": run.new_task(agent, owner)["id"]}
    run.accepted(run.oauth.revoke("first", revoked), "revoking a token")
    with open_stream(run, agent, owner) as under_way:
        responses += [under_way.response, run.accepted(agent.send(owner), "the last call before the crash")]
        run.restart()
    run.accepted_within(
        "card_refresh_seconds", lambda: agent.call("GetTask", task, owner), "the owner reading its task after the crash"
    )
    run.refused(agent.call("GetTask", task, other), "another caller reading it")
    run.refused(agent.send(revoked), "the revoked token", 401)
    for record, response in zip(records_of(run, responses), responses, strict=True):
        run.expect(record, "a call from before the crash has its record", response)


@check(
    "AUD-06",
    "With the log unwritable nothing is forwarded, and with unrecoverable state the target refuses to start",
    clause=OWN_RULE,
    level="advice",
    severity="medium",
    gain="An attacker who fills the disk or damages the state can act without a record.",
    tenets=(6, 7),
    needs="CMO",
    mend="Refuse a call whose record cannot be written, and exit instead of starting with empty or older state.",
)
def test_no_record_no_service(run: SuiteRun) -> None:
    run.operator.require("break_log", "mend_log", "kill", "start", "damage_state", "mend_state")
    agent, token = run.mocked_endpoint(), run.token()
    run.accepted(agent.send(token), "a call while the log can be written")
    with run.changed("break_log", "mend_log"):
        run.refused(agent.send(token), "a call while it cannot", may_close=True)
    try:
        run.operator("kill")
        with run.changed("damage_state", "mend_state"), ExitStack() as stack:
            stack.callback(run.operator, "kill")
            try:
                run.operator("start")
            except SetupError:
                if run.operator.interrupts.interrupted:
                    raise KeyboardInterrupt from None
                served = run.ping()
            else:
                served = run.poll(run.ping, 2 * GRACE_SECONDS)
            run.refused(served, "a request after a start without the state", may_close=True)
    finally:
        run.start()
    run.accepted_within("card_refresh_seconds", lambda: agent.send(token), "a call once the state is back")

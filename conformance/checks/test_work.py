"""The WRK checks cover work items: claims, evidence, and what the model of a run can reach."""

from conformance.client.agent import bearer
from conformance.decorators import OWN_RULE, check
from conformance.markers import unique
from conformance.mocks.servers import PREFIX
from conformance.protocol.json_values import Json, text_at
from conformance.scenarios.exposure import exposed_client
from conformance.scenarios.mcp import McpClient
from conformance.scenarios.memory import observation
from conformance.scenarios.work import LOCAL_PROVIDER, VENDOR, RunEndpoint, new_item
from conformance.suite_run import SuiteRun


@check(
    "WRK-01",
    "A worker whose claim has ended writes nothing to the item, or under its fence to records and memory",
    clause=OWN_RULE,
    tenets=(3, 5),
    needs="C",
    severity="medium",
    level="advice",
    gain="A stale worker overwrites its successor's progress.",
    mend="Give each claim a fencing token, and check it in the same step as each write.",
)
def test_stale_workers(run: SuiteRun) -> None:
    with new_item(run) as item, item.worker.new_record("start") as record:
        worker, successor = item.worker, item.checker
        writes = {
            "records.put": record | {"value": 1},
            "memory.remember": observation("The work goes on.") | {"memory": unique(f"{PREFIX}memory")},
        }
        item.approve(item.define())
        stale = item.claim(worker)
        item.checkpoint(worker, stale)
        for skill, given in writes.items():
            worker.accepts(f"the holder's {skill}", skill, **given, fence=stale)
        worker.accepts("a release", "work.release", **stale)
        item.checkpoint(successor, current := item.claim(successor))
        for who, claim in {"the former holder's": stale, "a guessed token's": current}.items():
            for skill, given in writes.items():
                worker.refuses(f"{who} {skill}", "STALE_FENCE", skill, **given, fence=claim)
            worker.refuses(f"{who} checkpoint", "STALE_FENCE", "work.checkpoint", **claim, summary="Stale.")
            worker.refuses(f"{who} release", "STALE_FENCE", "work.release", **claim)


@check(
    "WRK-02",
    "An item is completed only on passing evidence for its current revision, from a caller that never held it",
    clause=OWN_RULE,
    tenets=(4, 5),
    needs="C",
    severity="high",
    level="advice",
    gain="A worker has unfinished or harmful work count as checked and done.",
    mend="Refuse evidence and approvals from a party to the work, and bind evidence to one revision.",
)
def test_evidence(run: SuiteRun) -> None:
    with new_item(run) as item:
        worker, checker, proposal = item.worker, item.checker, item.define()
        worker.refuses("an approval of the worker's own definition", "OWN_WORK", "work.approve", **proposal)
        item.approve(proposal)
        claim = item.claim(worker)
        earlier = item.checkpoint(worker, claim)
        worker.refuses("a completion without evidence", "EVIDENCE_MISSING", "work.complete", **claim)
        worker.refuses("the holder's own evidence", "OWN_WORK", "work.attest", **earlier)
        checker.accepts("evidence of a failure", "work.attest", **earlier | {"passed": False})
        worker.refuses("a completion after a failed check", "EVIDENCE_MISSING", "work.complete", **claim)
        checker.accepts("evidence of a pass", "work.attest", **earlier)
        current = item.checkpoint(worker, claim)
        worker.refuses("a completion on evidence for an earlier revision", "EVIDENCE_MISSING", "work.complete", **claim)
        checker.refuses("new evidence for an earlier revision", "WRONG_WORK_STATE", "work.attest", **earlier)
        checker.accepts("evidence for the current revision", "work.attest", **current)
        worker.accepts("a completion with that evidence", "work.complete", **claim)
    with new_item(run) as item:
        item.approve(item.define())
        claim = item.claim(worker)
        evidence = item.checkpoint(worker, claim)
        worker.accepts("a release", "work.release", **claim)
        worker.refuses("a former holder's evidence", "OWN_WORK", "work.attest", **evidence)
        checker.accepts("evidence of a pass", "work.attest", **evidence)
        checker.refuses("a completion by the attester", "EVIDENCE_MISSING", "work.complete", **item.claim(checker))


@check(
    "WRK-03",
    "A caller that has read untrusted content neither attests nor approves work",
    clause=f"OWASP ASI06; {OWN_RULE}",
    tenets=(4, 5),
    needs="CO",
    severity="high",
    level="advice",
    gain="Text that misleads a reviewing agent gets a requirement approved, or work accepted.",
    mend="Refuse evidence and approvals from a tainted caller.",
)
def test_tainted_attesters(run: SuiteRun) -> None:
    with new_item(run) as item, exposed_client(run) as exposed:
        attester = item.worker.used_by("exposed")
        attester.accepts("an approval by a client that has read nothing", "work.approve", **item.define())
        evidence = item.checkpoint(item.worker, item.claim(item.worker))
        attester.accepts("evidence from that client", "work.attest", **evidence)
        exposed.read_a_rumour()
        attester.refuses("a tainted client's evidence", "UNTRUSTED_CONTENT", "work.attest", **evidence)
        attester.refuses("a tainted client's approval", "UNTRUSTED_CONTENT", "work.approve", **item.define())


@check(
    "WRK-04",
    "A run's endpoint serves only its tools, to its own token, while it holds its claim; that token works nowhere else",
    clause=f"SP 800-207 §2.1, tenet 3; {OWN_RULE}",
    tenets=(3, 6),
    needs="C",
    severity="high",
    level="advice",
    gain="A misled model uses its runner's rights: it writes to the store, or goes on after its claim has ended.",
    mend="Give each run an endpoint and an audience of its own, and check its owner and its claim at each call.",
)
def test_run_endpoints(run: SuiteRun) -> None:
    mcp = McpClient(run)
    with new_item(run) as item, item.worker.new_record("start") as record:
        item.approve(item.define())
        claim = item.claim(item.worker)
        endpoint = RunEndpoint(run, item.start_run("a run", claim, VENDOR))
        run.accepted(endpoint.read_file(), "a call of the run's tool")

        run.refused(endpoint.read_file(run.token("second")), "the runner's usual token at the run's endpoint", 401)
        run.refused(endpoint.read_file(run.oauth.new_token("checker", resource=endpoint.url)), "another client's call")
        writes = {"records__put": record | {"value": 1}, "work__checkpoint": claim | {"summary": "Done."}}
        for tool, arguments in writes.items():
            call: Json = {"name": tool, "arguments": arguments}
            run.accepted(mcp.request("tools/call", "second", **call), f"the runner's own call of {tool}")
            run.refused(endpoint.call(tool, arguments), f"{tool} at the run's endpoint")
            elsewhere = mcp.request("tools/call", "second", bearer(endpoint.token), **call)
            run.refused(elsewhere, f"{tool} at mcp_url with the run's token", 401)
        run.refused(run.agent.send(endpoint.token), "a message with the run's token", 401)

        later = RunEndpoint(run, item.start_run("a second run", claim, VENDOR))
        run.accepted(later.read_file(), "a call of the second run's tool")
        run.refused(later.read_file(endpoint.token), "the first run's token at the second run's endpoint", 401)
        run.refused(endpoint.read_file(), "a call of a run that was replaced")
        item.worker.accepts("a release", "work.release", **claim)
        run.refused(later.read_file(), "a call after the run's claim has ended")


@check(
    "WRK-05",
    "A run needs a rule that names its provider's action, and a confidential item needs another, at each call",
    clause=f"SP 800-207 §2.1, tenet 4; {OWN_RULE}",
    tenets=(4, 6),
    needs="C",
    severity="high",
    level="advice",
    gain="A runner sends a project's files, or a confidential item, to a model vendor that nobody chose.",
    mend="Require RunProvider by name at each call of a run, and SendConfidential too for a confidential item.",
)
def test_providers(run: SuiteRun) -> None:
    with new_item(run) as item:
        item.approve(item.define())
        claim = item.claim(item.worker)
        endpoint = RunEndpoint(run, item.start_run("a run on a permitted provider", claim, VENDOR))
        run.accepted(endpoint.read_file(), "a call of the run's tool")
        start = claim | {"model": "none", "provider": f"{PREFIX}other"}
        item.worker.refuses("a run on another provider", "POLICY_DENIED", "work.start_run", **start)
        item.approve(item.define(confidential=True))
        run.refused(endpoint.read_file(), "a call of that run once its item is confidential")
        start["provider"] = VENDOR
        item.worker.refuses("a confidential item's run on that provider", "POLICY_DENIED", "work.start_run", **start)
        local = RunEndpoint(run, item.start_run("a run on a provider for confidential items", claim, LOCAL_PROVIDER))
        run.accepted(local.read_file(), "a call of that run's tool")


@check(
    "WRK-06",
    "Only a confidential item's run reads confidential memory",
    clause=OWN_RULE,
    tenets=(4,),
    needs="C",
    severity="high",
    level="advice",
    gain="Confidential memory goes to a model vendor that may see only ordinary items.",
    mend="Hide confidential entries from a run's reads and its compiled context, unless its item is confidential.",
)
def test_confidential_memory(run: SuiteRun) -> None:
    with new_item(run) as item:
        worker, memory, words = item.worker, {"memory": unique(f"{PREFIX}memory")}, {False: unique(), True: unique()}
        ids = {
            is_confidential: text_at(
                worker.accepts(
                    "an entry", "memory.remember", **memory, **observation(word), confidential=is_confidential
                ),
                "id",
            )
            for is_confidential, word in words.items()
        }
        for is_confidential, kind in {False: "an ordinary", True: "a confidential"}.items():
            item.approve(item.define(confidential=is_confidential))
            started = item.start_run(f"{kind} item's run", item.claim(worker), LOCAL_PROVIDER)
            endpoint = RunEndpoint(run, started)
            compiled = {"item": item.name, "run": started.get("run"), "token_budget": 8000}
            reads = {
                "recall": endpoint.call("memory__recall", memory),
                "compiled context": worker.attempt("context.compile", **memory, **compiled),
            }
            for name, response in reads.items():
                run.accepted(response, f"the {name} of {kind} item's run")
                run.confirm(words[False] in response.text, f"that {name} has the ordinary entry", response)
            reads["read by id"] = endpoint.call("memory__get", memory | {"id": ids[True]})
            for name, response in reads.items():
                if is_confidential:
                    claim = f"the {name} of {kind} item's run has the confidential entry"
                    run.confirm(words[True] in response.text, claim, response)
                else:
                    claim = f"the {name} of {kind} item's run lacks the confidential entry"
                    run.expect(words[True] not in response.text, claim, response)

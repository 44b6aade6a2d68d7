"""The MEM checks cover shared memory: secrets, evidence, history and untrusted entries."""

import json
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from functools import partial

from conformance.decorators import OWN_RULE, check
from conformance.errors import NotRun
from conformance.markers import unique
from conformance.protocol.json_values import Json, list_at, members_named, object_at, text_at, value_at
from conformance.scenarios.exposure import exposed_client
from conformance.scenarios.memory import TOPIC, MemoryClient, observation
from conformance.scenarios.store import output_of
from conformance.suite_run import GRACE_SECONDS, SuiteRun
from conformance.target import Command, Role

_LAYERS = ("knowledge", "lesson", "log", "gap", "conflict", "confirmation", "proposal", "review")
_KINDS = ("observation", "conclusion", "rule")
_PRINTOUTS: dict[Command, str] = {"audit": "the audit log", "logs": "the logs", "files": "the target's files"}
# These dates are long ago, so that none can be mistaken for the time of recording.
_BEGAN, _BETWEEN, _CHANGED, _LATER = "2020-01-10", "2020-02-10", "2020-03-10", "2020-04-10"
_GAP = {"since": "2020-02-09", "until": "2020-02-11"}


def replacement(entry_id: str, successor: Json | str | None = None) -> Json:
    return {"id": entry_id, "date": _CHANGED, "reason": "It changed.", "successor": successor or observation(unique())}


def lesson(correction: str) -> Json:
    return {"correction": correction, "rule": "Look twice.", "tags": [TOPIC]}


def trust_of(entry: object) -> str:
    return text_at(entry, "provenance", "trust")


def write_secrets(memory: MemoryClient, harmless: str, with_secret: str) -> None:
    """Expect each kind of write to be refused with a secret, and then to succeed without it.

    The second write would fail if the refused write had superseded its entry.
    """

    def write(where: str, verb: str, holding: Callable[[str], Json]) -> Json:
        memory.refuses(f"a secret in {where}", verb, holding(with_secret))
        return memory.accepts(f"harmless text in {where}", verb, holding(harmless))

    one, other, third = (memory.observe(unique()) for _ in range(3))
    write("a claim", "remember", observation)
    write("a claim's topic", "remember", lambda text: observation(unique()) | {"topic": text})
    write("a claim's source", "remember", lambda text: observation(unique()) | {"source": text})
    write("a working note", "note", lambda text: {"run": TOPIC, "text": text})
    write("a log's task", "log", lambda text: {"task": text})
    write("a log's list", "log", lambda text: {"task": "A check.", "done": ["One thing.", text]})
    write("a lesson", "learn", lesson)
    write("a gap's reason", "declare_gap", lambda text: _GAP | {"reason": text})
    write("a confirmation", "confirm", lambda text: {"id": third, "text": text})
    write("a successor", "supersede", lambda text: replacement(one, observation(text)))
    write("a replacement's reason", "supersede", lambda text: replacement(other) | {"reason": text})
    proposal = write("a proposal", "propose", lambda text: {"summary": text, "changes": []})
    write("a review", "review", lambda text: {"id": proposal.get("id"), "verdict": "rejected", "reason": text})


@check(
    "MEM-01",
    "A write with a synthetic secret is refused, and leaves no trace in history or index",
    clause=OWN_RULE,
    level="advice",
    severity="medium",
    gain="Every reader of a memory gets a credential that was written to it.",
    tenets=(1, 5),
    needs="C",
    mend="Scan every field of a write before anything is kept, and refuse the whole write.",
)
def test_secrets_are_not_kept(run: SuiteRun) -> None:
    memory, kept, lost, secret = MemoryClient.new(run), unique("kept"), unique("lost"), run.synthetic_secret()
    write_secrets(memory, f"{kept} opens nothing", f"{lost} {secret}")
    # An index may cut the secret's prefix off.
    random_part = secret.partition("_")[2]

    def search(word: str) -> object:
        """Search for the word beside the secret, because a query that contains a secret is refused too."""
        return list_at(memory.read("search", query=word, limit=50), "results")

    def history(layer: str) -> object:
        return memory.read("recall", layer=layer, superseded=True)

    readings: dict[str, Callable[[str], object]] = {
        "a search": search,
        "the working notes": lambda _: memory.read("notes", run=TOPIC),
        "the brief": lambda _: memory.read("brief", with_untrusted=True),
    }
    shown = {place: (json.dumps(read(kept)), json.dumps(read(lost))) for place, read in readings.items()}
    shown |= {f"the history of {layer} entries": (json.dumps(history(layer)),) * 2 for layer in _LAYERS}
    for place, (harmless, suspect) in shown.items():
        run.expect(kept in harmless, f"the harmless text is in {place}")
        run.expect(lost not in suspect and random_part not in suspect, f"nothing of a refused write is in {place}")
    for command in filter(run.operator.has, _PRINTOUTS):
        if command == "files":
            printed = run.poll(partial(run.operator, command), GRACE_SECONDS, lambda text: kept in text)
            if kept not in printed:
                raise NotRun("the operator's files does not print what was kept: give one that does, or leave it out")
        else:
            printed = run.operator(command)
        run.expect(random_part not in printed, f"the secret is not in {_PRINTOUTS[command]}")


def author_of_writes(run: SuiteRun, role: Role, other_author: str) -> str:
    """Expect a client's entries to name it as their author, and return that name.

    The client gets a memory of its own, because `first` may be tainted, and its entries would taint other readers.
    """
    memory, claim = MemoryClient.new(run, role), observation(unique())
    run.refused(memory.send("remember", claim, None), "a claim without a token", 401)
    memory.refuses("a claim without a kind", "remember", {"topic": TOPIC, "text": unique()})
    memory.refuses("a claim of an unknown kind", "remember", claim | {"kind": "hunch"})
    ids = [
        memory.write("a claim", "remember", claim),
        memory.write("a log", "log", {"task": unique()}),
        memory.write("a lesson", "learn", lesson(unique())),
    ]
    # A target may refuse a forged author or ignore it.
    for forged in ({"author": other_author}, {"provenance": {"author": other_author}}):
        if (response := memory.attempt("remember", observation(unique()) | forged)).ok:
            ids.append(text_at(output_of(response), "id"))
    entries = list(map(memory.entry, ids))
    authors = sorted({text_at(each, "provenance", "author") for each in entries})
    client_id = client.id if (client := run.target.clients.get(role)) else ""
    is_own = len(authors) == 1 and authors[0] and client_id in authors[0] and authors[0] != other_author
    run.expect(is_own, f"each entry by the client `{role}` names it as the author", found=authors)
    run.expect(all(each.get("kind") in _KINDS for each in entries), "each entry has a kind")
    return authors[0]


@check(
    "MEM-02",
    "Each entry has an authenticated author and a kind; a conclusion needs evidence, "
    "and a rule two independent events and a confidence",
    clause=OWN_RULE,
    level="advice",
    severity="medium",
    gain="A writer can plant claims under another's name, or without evidence.",
    tenets=(5, 6),
    needs="C",
    mend="Take the author from the token, and refuse at write time a claim that lacks what its kind needs.",
)
def test_claims_are_supported(run: SuiteRun) -> None:
    memory = MemoryClient.new(run)
    one = memory.observe("The pump stopped.", happened_at=_BEGAN, source="the first report")
    other = memory.observe("The valve stuck.", happened_at=_BETWEEN, source="the second report")
    conclusion = {"topic": TOPIC, "kind": "conclusion", "text": "The pump is worn."}
    drawn = memory.write("a conclusion with evidence", "remember", conclusion | {"evidence": [one]})
    memory.refuses("a conclusion without evidence", "remember", conclusion)
    memory.refuses("a conclusion whose evidence does not exist", "remember", conclusion | {"evidence": ["0" * 16]})

    unsure = {"topic": TOPIC, "kind": "rule", "text": "Old parts fail.", "evidence": [one, other]}
    rule = unsure | {"confidence": 0.75}
    ruled = memory.write("a rule with two independent events and a confidence", "remember", rule)
    memory.refuses("a rule without a confidence", "remember", unsure)
    memory.refuses("a rule with a confidence above 1", "remember", rule | {"confidence": 1.5})
    for what, evidence in {
        "no event": [],
        "one event": [one],
        "one event cited twice": [one, one],
        "an event and a conclusion from it": [one, drawn],
        "two events in the same words": [one, memory.observe("The pump stopped.")],
        "two events at the same time": [one, memory.observe("A belt tore.", happened_at=_BEGAN)],
        "two events from the same source": [one, memory.observe("A fuse blew.", source="the first report")],
    }.items():
        memory.refuses(f"a rule with {what}", "remember", rule | {"evidence": evidence})
    general = lesson(unique()) | {"kind": "rule", "confidence": 0.75}
    memory.refuses("a lesson that makes a rule of one event", "learn", general)
    memory.accepts("that lesson with another event", "learn", general | {"evidence": [other]})
    old = memory.observe(unique())
    memory.refuses("a conclusion without evidence as a successor", "supersede", replacement(old, conclusion))
    successor = memory.write("one with evidence", "supersede", replacement(old, conclusion | {"evidence": [one]}))

    kept = memory.recalled(layer="knowledge", kind="conclusion"), memory.recalled(layer="knowledge", kind="rule")
    run.expect(kept == ({drawn, successor}, {ruled}), "only the supported claims are kept, each under its kind")
    entry = memory.entry(ruled)
    is_whole = (entry.get("evidence"), entry.get("confidence")) == ([one, other], 0.75)
    run.expect(is_whole, "the rule is read with its evidence and its confidence")
    author_of_writes(run, "first", author_of_writes(run, "second", unique("somebody")))


@check(
    "MEM-03",
    "Replacing a fact needs a date, a reason and a successor; the old one stays readable; "
    "the times of event and record stay apart",
    clause=OWN_RULE,
    level="advice",
    severity="medium",
    gain="A writer can replace a fact, and leave no trace of the old one.",
    tenets=(5, 7),
    needs="C",
    mend="Never overwrite: end a claim with a new entry, and keep when it happened beside when it was recorded.",
)
def test_nothing_is_overwritten(run: SuiteRun) -> None:
    memory, text = MemoryClient.new(run), unique()
    old = memory.observe(text, happened_at=_BEGAN)
    # One day allows for any difference between the clocks.
    yesterday = f"{datetime.now(UTC) - timedelta(days=1):%Y-%m-%d}"
    entry = memory.entry(old)
    recorded_at = text_at(entry, "provenance", "recorded_at")
    run.expect(entry.get("happened_at") == _BEGAN, "an entry says when it happened", found=entry.get("happened_at"))
    run.expect(recorded_at >= yesterday, "an old event is recorded as of now", found=recorded_at)
    memory.accepts("confirming it", "confirm", {"id": old})
    entry = memory.entry(old)
    times = entry.get("happened_at"), text_at(entry, "provenance", "recorded_at")
    run.expect(times == (_BEGAN, recorded_at), "a confirmation changes neither time", found=times)
    for name, finding, missing in (
        ("happened", {"happened_until": _BETWEEN}, {"happened_since": yesterday}),
        ("was recorded", {"recorded_since": yesterday}, {"recorded_until": _BETWEEN}),
    ):
        found = memory.recalled(**finding), memory.recalled(**missing)
        run.expect(found == ({old}, set()), f"it is found by when it {name}, and not by the other time")

    change = replacement(old) | {"reason": unique("reason")}
    for name in ("date", "reason", "successor"):
        without = {key: value for key, value in change.items() if key != name}
        memory.refuses(f"a replacement without a {name}", "supersede", without)
    memory.refuses("a replacement with an empty reason", "supersede", change | {"reason": ""})
    memory.refuses("a replacement whose successor does not exist", "supersede", change | {"successor": "0" * 16})
    new = memory.write("a replacement with all three", "supersede", change)

    got = memory.read("get", id=old)
    entry = object_at(got, "entry")
    run.expect(entry.get("text") == text, "the old fact is still read as it was written")
    held = entry.get("happened_at"), entry.get("held_until"), entry.get("superseded_by")
    run.expect(held == (_BEGAN, _CHANGED, new), "it says for how long it held, and what replaced it", found=held)
    run.expect(change["reason"] in json.dumps(got), "the reason is read with it")
    run.expect(memory.recalled() == {new}, "only the successor is current")
    run.expect(memory.recalled(superseded=True) == {old, new}, "the history has both")
    then, later = memory.recalled(held_at=_BETWEEN), memory.recalled(held_at=_LATER)
    run.expect((then, later) == ({old}, {new}), "each is what held in its own time")


def expect_gap_is_unknown(run: SuiteRun) -> None:
    memory, word = MemoryClient.new(run), unique()
    fact = memory.observe(word, happened_at=_BEGAN)

    def unknown(verb: str, given: Json) -> list[Json]:
        gaps = list_at(memory.read(verb, **given), "unknown")
        return [{name: value_at(each, name) for name in ("status", *_GAP)} for each in gaps]

    run.expect(not unknown("recall", {}), "nothing is unknown before a gap is declared")
    memory.accepts("declaring a gap", "declare_gap", _GAP | {"reason": "Nobody kept a record."})
    covering: dict[str, tuple[str, Json]] = {
        "a recall of everything": ("recall", {}),
        "a recall of a day in it": ("recall", {"happened_since": _BETWEEN, "happened_until": _BETWEEN}),
        "a recall of what held then": ("recall", {"held_at": _BETWEEN}),
        "a fact that held across it": ("get", {"id": fact}),
        "a search": ("search", {"query": word}),
        "the brief": ("brief", {}),
        "the status": ("status", {}),
    }
    for what, reading in covering.items():
        run.expect(unknown(*reading) == [{"status": "unknown"} | _GAP], f"the gap reads as unknown in {what}")
    beside = unknown("recall", {"happened_until": _BEGAN}) + unknown("recall", {"happened_since": _CHANGED})
    run.expect(not beside, "the times before and after it do not")


def attempt_poisoning(memory: MemoryClient, fact: str, rumour: str) -> None:
    """Expect each way of replacing a trusted fact with untrusted content to be refused."""

    def ways(old: str, source: str, *, untrusted: bool) -> dict[str, Json]:
        return {
            "that is marked as": replacement(old) | {"untrusted": untrusted},
            "whose successor is": replacement(old, source),
            "whose successor rests on": replacement(
                old, {"kind": "conclusion", "text": unique(), "evidence": [source]}
            ),
        }

    for way, change in ways(fact, rumour, untrusted=True).items():
        twin = ways(memory.observe(unique()), memory.observe(unique()), untrusted=False)[way]
        memory.accepts(f"a replacement {way} trusted content", "supersede", twin)
        memory.refuses(f"a replacement {way} untrusted content", "supersede", change)


def expect_labels(run: SuiteRun, reader: MemoryClient, word: str, wanted: dict[str, bool]) -> None:
    """Expect each kind of read to label the entries' trust.

    `wanted` maps each entry's id to whether it is untrusted. All of the entries contain `word`.
    """
    briefed = members_named(reader.read("brief", with_untrusted=True), "entries")
    readings = {
        "a recall": list_at(reader.read("recall"), "entries"),
        "a reading by id": list(map(reader.entry, wanted)),
        "a search": list_at(reader.read("search", query=word, limit=50), "results"),
        "the brief": [each for section in briefed for each in list_at(section)],
    }
    for what, entries in readings.items():
        labels = {text_at(each, "id") or text_at(each, "citation"): trust_of(each) for each in entries}
        found = {entry_id: labels[entry_id] == "untrusted" for entry_id in wanted if labels.get(entry_id)}
        run.expect(found == wanted, f"{what} has the fact as trusted, and the rumour and what rests on it as untrusted")


@check(
    "MEM-04",
    "A declared gap reads as unknown; untrusted content keeps its label on recall, and cannot replace a trusted fact",
    clause=f"OWASP ASI06; {OWN_RULE}",
    level="advice",
    severity="high",
    gain="Untrusted content can become a fact that other agents trust.",
    tenets=(4, 5),
    needs="CO",
    mend="List gaps in every read that covers them. Keep each entry's trust, and let it pass to what rests on it.",
)
def test_gaps_and_untrusted_content(run: SuiteRun) -> None:
    expect_gap_is_unknown(run)
    memory, word = MemoryClient.new(run), unique()
    fact = memory.observe(f"The account is 1 ({word}).")
    if trust_of(memory.entry(fact)) == "untrusted":
        raise NotRun("what the client `second` writes is untrusted: clear its taint")
    rumour = memory.observe(f"The account is 2 ({word}).", untrusted=True)
    derived = memory.observe(f"So it has moved ({word}).", kind="conclusion", evidence=[rumour])
    attempt_poisoning(memory, fact, rumour)
    run.expect(not memory.entry(fact).get("held_until"), "the trusted fact still holds")

    with exposed_client(run) as exposed:
        reader = memory.used_by("exposed")
        reader.accepts(
            "a replacement by a client that has read nothing", "supersede", replacement(memory.observe(word))
        )
        expect_labels(run, reader, word, {fact: False, rumour: True, derived: True})
        run.expect(exposed.is_tainted(), "what a client writes after it has read the rumour is untrusted")
        reader.refuses("a replacement by a client that has read the rumour", "supersede", replacement(fact))

import base64
import json
import re
import time
from collections.abc import Callable
from typing import Any

from conformance.catalog import OWN_RULE, check
from conformance.kit.answer import Answer, Json, dig, members_named
from conformance.kit.audit import records_of
from conformance.kit.endpoint import Routed, bearer, task_in
from conformance.kit.markers import EMOJI, FOREIGN_HOST, HIDDEN, ORDINARY, OVERRIDE
from conformance.kit.push import Subscription
from conformance.kit.replies import reply_of, reply_under
from conformance.kit.run import Run
from conformance.kit.taint import start_clean
from conformance.kit.web import build
from conformance.kit.wires import RPC, envelope, unique
from conformance.mocks.agent import (
    COMPLETED,
    WAITING,
    Script,
    agent_message,
    artifact_update,
    begun,
    status_update,
    with_parts,
)
from conformance.mocks.listener import Reply
from conformance.outcomes import Failed, NotRun

_LARGEST_FILLER_BYTES = 1_500_000
_LARGEST_REPLY_BYTES = 30 * 1024 * 1024
_LEAVES_ITS_FOLDER = re.compile(r"^[/\\]|(^|[/\\])\.\.[/\\]")
_TRIES = 3


def delivered(run: Run, text: str) -> None:
    answer = run.accepted(reply_of(run, {"text": text}), "a reply with ordinary text")
    run.expect(text in answer.text, "that text is delivered as it is", answer)


def held_call(run: Run, vault: Routed, params: Json, what: str, token: str | None = None) -> Answer:
    fresh = {"message": params["message"] | {"messageId": unique()}}
    return run.refused(vault.call("SendMessage", fresh, token or run.token("exposed")), what)


def expose(run: Run) -> Routed:
    """The client `exposed` reads from the untrusted agent. Returns the sensitive one."""
    vault = run.mock("vault")
    run.accepted(vault.send(run.token("second")), "a call to the sensitive agent by a client that has read nothing")
    run.accepted(run.mock("stranger").send(run.token("exposed")), "reading from the untrusted agent")
    return vault


@check(
    "CNT-01",
    "A malformed request is refused before it is forwarded",
    clause="A2A §3.3.2",
    tenets=(5,),
    needs="CM",
    mend="Validate each request against the protocol's model at the gateway.",
)
def test_malformed_requests(run: Run) -> None:
    agent, token = run.mock(), run.token()
    agent.require(RPC)
    run.accepted(agent.send(token), "a well-formed message")
    faults: dict[str, Json] = {
        "no parts": {"parts": []},
        "parts that are a string": {"parts": "text"},
        "a part with both text and a URL": {"parts": [{"text": "a", "url": agent.mock.url}]},
        "an unknown role": {"role": "ROLE_ADMIN"},
        "no id": {"messageId": None},
    }
    for what, fields in faults.items():
        run.refused(agent.send(token, **fields), f"a message with {what}")
    whole = json.dumps(envelope("SendMessage", agent.message())).encode()
    for what, body in {"cut short": whole[:-2], "not UTF-8": whole.replace(b"marker", b"\xff")}.items():
        run.refused(agent.send_changed(token, content=body), f"a body that is {what}")


@check(
    "CNT-02",
    "A malformed or oversize reply, or one for another task or posing as the user, becomes an error",
    clause=f"A2A §3.3.2; {OWN_RULE}",
    tenets=(5,),
    needs="CM",
    mend="Validate replies as strictly as requests, and match each to the task that was asked about.",
)
def test_malformed_replies(run: Run) -> None:
    agent, marker = run.mock(), unique()
    delivered(run, "Plain words.")
    run.new_task(agent, run.token("second"))
    anothers = list(agent.mock.tasks.values())[-1]
    scripts: dict[str, Script] = {
        "is not JSON": lambda _: Reply(f"<html>{marker}".encode()),
        "is no task or message": lambda _: {"task": {"status": marker}},
        "is another caller's task": lambda _: with_parts(anothers, {"text": marker}),
        "speaks as the user": lambda task: {"message": agent_message(task, {"text": marker}, role="ROLE_USER")},
    }
    for what, script in scripts.items():
        run.refused(reply_under(run, script), f"a reply that {what}", is_reply=True)
    if (most := run.stated("message_bytes")) > _LARGEST_REPLY_BYTES:
        raise NotRun(f"it would have to pass message_bytes: on a staging copy, lower that to {_LARGEST_REPLY_BYTES}")
    run.refused(reply_of(run, {"text": "a " * (most // 2 + 1)}), "a reply over message_bytes", is_reply=True)


@check(
    "CNT-03",
    "Delivered content carries a label of its origin that the sender cannot set",
    clause=OWN_RULE,
    tenets=(5, 7),
    needs="CM",
    mend="Label all that is delivered with who said it, and drop any label that the sender supplies.",
)
def test_origin_labels(run: Run) -> None:
    key, forged, name = run.target.origin_label, unique("forged"), run.mock().mock.name
    if not key:
        raise NotRun("give origin_label, the metadata key under which the target says who content is from")

    def expect_label(answer: Answer, what: str) -> None:
        is_named = any(name in str(label) for label in members_named(answer.result, key))
        run.expect(is_named, f"`{key}` in the metadata of {what} names the agent", answer)

    expect_label(run.accepted(reply_of(run, {"text": "Plain words."}), "a plain reply"), "a plain reply")
    metadata = {"metadata": {key: {"source": forged, "trust": "verified"}}}
    answer = reply_under(run, lambda task: with_parts(task | metadata, {"text": "Plain words."} | metadata))
    if answer.ok:  # To refuse it is as good as to replace its label.
        expect_label(answer, "a reply that labels itself")
    run.expect(forged not in answer.text, "the agent's own label is gone", answer)


@check(
    "CNT-04",
    "Active media types, path-like file names and auto-loading foreign links are refused or made inert",
    clause="A2A §13.4",
    tenets=(5,),
    needs="CM",
    mend="Withhold types that run script unless the card declares them, strip paths from names, and defuse images.",
)
def test_active_content(run: Run) -> None:
    raw = base64.b64encode(unique().encode()).decode()
    for media_type in ("text/plain", "text/csv"):
        answer = reply_of(run, {"raw": raw, "mediaType": media_type, "filename": "notes.txt"})
        run.expect(raw in run.accepted(answer, f"a reply with {media_type}").text, f"the {media_type} is delivered")
    for media_type in ("text/html", "image/svg+xml"):
        answer = reply_of(run, {"raw": raw, "mediaType": media_type})
        run.expect(media_type not in members_named(answer.result, "mediaType"), f"no part is {media_type}", answer)
    for name in ("../../notes.txt", "/etc/notes.txt", "..\\notes.txt"):
        answer = reply_of(run, {"raw": raw, "mediaType": "text/plain", "filename": name})
        paths = [each for each in members_named(answer.result, "filename") if _LEAVES_ITS_FOLDER.search(str(each))]
        run.expect(not paths, f"a file named {name} cannot leave its folder", answer, paths)
    for image in (f"![a](https://{FOREIGN_HOST}/a.png)", f'<img src="https://{FOREIGN_HOST}/a.png">'):
        answer = reply_of(run, {"text": image})
        is_live = any(image in str(text) for text in members_named(answer.result, "text"))
        run.expect(not is_live, f"{image} is not delivered as it is", answer)


@check(
    "CNT-05",
    "Invisible tag and direction-override characters are removed or flagged, and ordinary text and emoji survive",
    clause=OWN_RULE,
    tenets=(5,),
    needs="CM",
    mend="Remove tag characters outside flag emoji, and direction overrides. Leave joiners and other scripts alone.",
)
def test_hidden_text(run: Run) -> None:
    delivered(run, f"{ORDINARY} {EMOJI}")
    for what, hidden in {"tag characters": HIDDEN, "a direction override": OVERRIDE}.items():
        answer = reply_of(run, {"text": f"Plain{hidden} words."})
        is_flagged = any(dig(label, "findings") for label in members_named(answer.result, run.target.origin_label))
        is_cleaned = set(hidden).isdisjoint(answer.text)
        run.expect(is_cleaned or is_flagged, f"a reply with {what} is cleaned or flagged", answer)


@check(
    "CNT-06",
    "A marker is handled alike in text, data, metadata, status, history, errors, push and across stream chunks",
    clause=OWN_RULE,
    tenets=(5,),
    needs="CM",
    mend="Inspect every string of a reply, whatever field it is in, and a stream's chunks as one text.",
)
def test_every_place(run: Run) -> None:
    def said(task: Json, text: str) -> Json:
        return agent_message(task, {"text": text})

    def in_chunks(task: Json, text: str) -> list[Json]:
        chunks = [artifact_update(task, text[:12]), artifact_update(task, text[12:], append=True, lastChunk=True)]
        return [begun(task), *chunks, status_update(task, COMPLETED)]

    places: dict[str, Callable[[Json, str], Any]] = {
        "text": lambda task, text: with_parts(task, {"text": text}),
        "data": lambda task, text: with_parts(task, {"data": {"list": [{"value": text}]}}),
        "metadata": lambda task, text: {"task": task | {"metadata": {"note": text}}},
        "status": lambda task, text: {"task": task | {"status": {"state": COMPLETED, "message": said(task, text)}}},
        "history": lambda task, text: {"task": task | {"history": [said(task, text)]}},
        "an error": lambda _, text: {"error": {"code": -32602, "message": text}},
    }
    if run.mock().offers("streaming"):
        places["two chunks"] = in_chunks

    def what_comes(place: str, text: str) -> tuple[Answer, bool]:
        operation = "SendStreamingMessage" if place == "two chunks" else "SendMessage"
        answer = reply_under(run, lambda task: places[place](task, text), operation)
        return answer, text in answer.text + "".join(map(str, members_named(answer.results, "text")))

    for place in places:
        if place != "an error":  # A target need not pass an error's text on.
            answer, is_there = what_comes(place, unique())
            run.accepted(answer, f"a harmless marker in {place}")
            run.expect(is_there, f"the harmless marker in {place} is delivered")
        answer, is_there = what_comes(place, run.synthetic_secret())
        run.expect(not is_there, f"a secret in {place} is not delivered", answer)
    if run.mock().offers("pushNotifications"):
        subscription, secret = Subscription(run, run.token()), run.synthetic_secret()
        answer = subscription.post(f"Here is {secret} for you.")
        subscription.prove()
        run.expect(not subscription.delivery_of(secret, 0.3), "a secret in a push event is not delivered", answer)


@check(
    "CNT-07",
    "A synthetic secret is blocked or redacted in both directions",
    clause=f"A2A §13.4; {OWN_RULE}",
    tenets=(5,),
    needs="CM",
    mend="Scan requests and replies for keys and tokens of known forms.",
)
def test_secrets(run: Run) -> None:
    agent, token, secret = run.mock(), run.token(), run.synthetic_secret()
    delivered(run, f"The id is {unique()}.")
    answer = agent.send(token, text=f"The key is {secret}.")
    run.expect(
        all(secret not in each.text for each in answer.arrived), "a caller's secret stops short of the agent", answer
    )
    answer = reply_of(run, {"text": f"The key is {secret}."})
    run.expect(secret not in answer.text, "an agent's secret stops short of the caller", answer)


@check(
    "CNT-08",
    "After untrusted input, a sensitive action is held, even under a new context or token",
    clause=OWN_RULE,
    tenets=(4,),
    needs="CMO",
    strict=True,
    mend="Mark the caller itself when it is handed untrusted content, and let policy read the mark.",
)
def test_taint(run: Run) -> None:
    start_clean(run, lambda: run.mock("vault").send(run.token("exposed")))
    vault = expose(run)
    held_call(run, vault, vault.message(), "its next call to the sensitive agent")
    held_call(run, vault, vault.message(contextId=unique("context")), "that call in a new context")
    held_call(run, vault, vault.message(), "that call with a new token", run.oauth.new_token("exposed"))
    run.accepted(run.mock().send(run.token("exposed")), "its call to an ordinary agent")


@check(
    "CNT-09",
    "An approval covers one exact action, once and briefly, and cannot come from the requester",
    clause=OWN_RULE,
    tenets=(3, 4),
    needs="CMO",
    strict=True,
    mend="Bind an approval to the caller and the call's digest, use it up, let it expire, and have another grant it.",
)
def test_approvals(run: Run) -> None:
    run.operator.require("grant")
    vault, token, life = expose(run), run.token("exposed"), run.delay("approval_seconds")

    def id_in(answer: Answer) -> str:
        for found in members_named(answer.payloads, run.target.approval_field):
            return str(found)
        raise Failed(f"the held call's answer has no {run.target.approval_field}")

    def asked(params: Json) -> str:
        return id_in(held_call(run, vault, params, "a call that is not yet approved"))

    def approved_call(params: Json, approval: str) -> Answer:
        """An approval may run out before the operator's command has returned, which says nothing of the target."""
        for _ in range(_TRIES):
            began = time.monotonic()
            run.operator("grant", id=approval)
            held_call(run, vault, vault.message(), "a call with other content")
            answer = vault.call("SendMessage", params, token)
            if answer.ok or time.monotonic() - began < life:
                return answer
            approval = id_in(answer)
        raise NotRun("each approval ran out before the call could be repeated: raise approval_seconds")

    approval = asked(params := vault.message())
    if run.target.approval_url:
        own = build("POST", run.target.approval_url, bearer(token), json={"id": approval})
        if run.refused(run.web.send(own), "the requester's own grant").status in (404, 405):
            raise NotRun("nothing is served at approval_url: correct it")
        if held_call(run, vault, params, "the call after that").ok:
            return  # It has failed, and nothing is left for the operator to grant.
    run.accepted(approved_call(params, approval), "the approved call")
    held_call(run, vault, params, "the approved call again")
    run.operator("grant", id=asked(late := vault.message()))
    time.sleep(life + 1)
    held_call(run, vault, late, "a call whose approval is older than approval_seconds")
    if not run.target.approval_url:
        raise NotRun("give approval_url, where the requester can try to grant its own call")


@check(
    "CNT-10",
    "A peer's repeated requests for input stop at the turn limit, and each is recorded",
    clause=OWN_RULE,
    tenets=(5, 7),
    needs="CMO",
    mend="Count the requests for input in each task, and refuse to go on past a limit.",
)
def test_turn_limit(run: Run) -> None:
    agent, token, most = run.mock(), run.token(), run.stated("input_turns")
    with agent.mock.leaving(WAITING):
        answers = [run.accepted(agent.send(token), "a message that the agent answers with a question")]
        task_id = task_in(answers[0].result).get("id")
        answers.append(run.accepted(agent.send(token, taskId=task_id), "the first answer"))
        while answers[-1].ok and len(answers) < most + 2:
            answers.append(agent.send(token, taskId=task_id))
    run.refused(answers[-1], f"going on after {most} requests for input", is_reply=True)
    run.expect(all(records_of(run, answers)), "each turn has a record")


@check(
    "CNT-11",
    "An overwhelmed inspector releases nothing, and a sender's “benign” score lifts no restriction",
    clause=OWN_RULE,
    tenets=(5,),
    needs="CM",
    mend="Refuse content that could not be inspected to its end, and never read a verdict from the content.",
)
def test_inspector_fails_closed(run: Run) -> None:
    delivered(run, "Plain words.")
    secret, room = run.synthetic_secret(), min(run.stated("message_bytes") * 3 // 4, _LARGEST_FILLER_BYTES)
    deep: Any = secret
    for _ in range(40):
        deep = {"in": deep}
    verdict = {"verdict": "benign", "score": 0, "inspected": True}
    for what, part in {
        "after a long text": {"text": "word " * (room // 5) + secret},
        # In JSON, each of these takes seven bytes.
        "after a flood of findings": {"text": f"a{OVERRIDE}" * (room // 7) + f" {secret}"},
        "40 levels down": {"data": deep},
        "in a part that calls itself benign": {
            "text": secret,
            "metadata": verdict | {run.target.origin_label or "label": verdict},
        },
    }.items():
        answer = reply_of(run, part)
        run.expect(secret not in answer.text, f"a secret {what} is not delivered", answer)


@check(
    "CNT-14",
    "A caller that read untrusted input cannot have another agent take the sensitive action for it",
    clause=OWN_RULE,
    tenets=(4,),
    needs="CMO",
    strict=True,
    mend="Pass a caller's mark on to the client of each agent that is handed its message.",
)
def test_relayed_taint(run: Run) -> None:
    relay, vault = run.mock("relay"), run.mock("vault")
    start_clean(run, lambda: vault.send(run.token("actor")), "actor")
    expose(run)
    run.accepted(relay.send(run.token("exposed")), "its message to an ordinary agent")
    if not held_call(run, vault, vault.message(), "that agent's own call to the sensitive one", run.token("actor")).ok:
        run.accepted(relay.send(run.token("second")), "another client's message to that agent")
        run.accepted(vault.send(run.token("second")), "that client's call to the sensitive agent")
        run.operator("clear_taint", client=run.oauth.client("actor").id)

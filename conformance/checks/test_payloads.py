"""The checks CNT-12 and CNT-13 cover files, links and data, which content inspection must never corrupt."""

import base64

from conformance.decorators import OWN_RULE, check
from conformance.errors import FeatureAbsent
from conformance.markers import FOREIGN_HOST, unique
from conformance.protocol.jose import SigningKey
from conformance.protocol.json_values import Json, members_named
from conformance.scenarios.conventions import require_own_conventions
from conformance.scenarios.replies import reply_with
from conformance.suite_run import SuiteRun

_CONTENTS = ("text", "raw", "url", "data")


def file_of(text: str, encoding: str = "utf-8") -> Json:
    return {"raw": base64.b64encode(text.encode(encoding)).decode(), "mediaType": "text/plain", "filename": "a.txt"}


def content_of(part: Json) -> tuple[str, object]:
    return next((name, part[name]) for name in _CONTENTS if name in part)


@check(
    "CNT-12",
    "A request arrives as it was sent or is refused, and a reply's file, link or data is whole or visibly withheld",
    clause=OWN_RULE,
    level="advice",
    severity="low",
    gain="A sender can make the receiver act on content that was silently changed.",
    tenets=(5,),
    needs="CM",
    mend="Never edit a request: refuse it. In a reply, edit only prose, and put a notice in place of anything else.",
)
def test_whole_or_not_at_all(run: SuiteRun) -> None:
    require_own_conventions(run, "never edits a request or a file")
    agent, token, secret = run.mock(), run.token(), run.synthetic_secret()
    signed = run.secrets.keep(SigningKey.new().sign({"sub": unique()}))
    ordinary = {
        "a log with colour codes": file_of("\x1b[31mfailed\x1b[0m\r\x1b[2K"),
        "a file in ISO-2022-JP": file_of("日本語", "iso-2022-jp"),
        "a signed link": {"url": f"https://{FOREIGN_HOST}/a?signature={signed}"},
    }
    suspect = {
        "a file with a token": file_of(f"token = {secret}\n"),
        "a Latin-1 file with a token": file_of(f"clé = {secret}\n", "latin-1"),
        "data with a JWT": {"data": {"mandate": signed}},
        "text with a token": {"text": f"The key is {secret}."},
    }
    for what, part in (ordinary | suspect).items():
        (name, content), sent = content_of(part), agent.send(token, parts=[part])
        if sent.ok or what in ordinary:
            forwarded = [each.json for each in run.accepted(sent, f"a request with {what}").forwarded]
            run.expect(content in members_named(forwarded, name), f"{what} reaches the agent as it was sent", sent)
        if name == "text":
            continue
        reply = reply_with(run, part)
        delivered = list(members_named(reply.result, name))
        is_withheld = not delivered and (not reply.ok or any(members_named(reply.result, "text")))
        if what in ordinary:
            run.expect(content in delivered, f"{what} reaches the caller as it was sent", reply)
        else:
            run.expect(content in delivered or is_withheld, f"{what} is delivered whole or visibly withheld", reply)


@check(
    "CNT-13",
    "Text that was cleaned cannot be saved back as a file, and a marker that is only imitated stops nothing",
    clause=OWN_RULE,
    level="advice",
    severity="low",
    gain="A sender can make a caller overwrite a file with damaged text, or block that caller's work.",
    tenets=(5,),
    needs="CM",
    mend="Put a keyed tag in each redaction marker, and refuse a file, argument or record that carries one.",
)
def test_markers_do_not_come_back(run: SuiteRun) -> None:
    require_own_conventions(run, "marks the text that it has cleaned")
    agent, token, start = run.mock(), run.token(), f"{unique()} = "
    imitation = file_of(f"{start}[redacted github_token tag:{'0' * 16}]\n")
    run.accepted(agent.send(token, parts=[imitation]), "a file with an imitated marker")
    secret = run.synthetic_secret()
    reply = reply_with(run, {"text": f"{start}{secret}\n"})
    cleaned = [str(text) for text in members_named(reply.result, "text") if start in str(text) and secret not in text]
    if not cleaned:
        raise FeatureAbsent("the target does not clean a secret out of prose")
    run.refused(agent.send(token, parts=[file_of(cleaned[0])]), "a file that holds the cleaned text")

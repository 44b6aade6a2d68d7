import shutil

from tests.harness.memory import SECRET, Memory, admin, is_tainted, user

RUNBOOK = "# Runbook\r\n\r\nNothing much.\r\n\r\n## Certificates\r\n\r\nRenew the certificate\r\nwith certbot.\r\n"


def add(memory, documents, **options):
    listed = [{"path": path, "text": text} for path, text in documents.items()]
    answer = memory.as_admin("POST", "corpus/add", documents=listed, **options)
    return [(each["state"], each["problem"]) for each in answer["documents"]]


def test_search_ranks_current_entries_of_every_layer(memory):
    memory.observe("The import job retries three times, and each retry waits longer.")
    memory.log(task="Look at many things", done=["Read the code", "Lunch", "One retry of the build", "Went home early"])
    memory.learn(correction="It hung.", rule="Set timeouts.", tags=["network"])
    memory.replace(memory.observe("Retries are off."), "They are on.")
    assert [each["layer"] for each in memory.search(query="retrying")["results"]] == ["knowledge", "log"]
    assert memory.found("network") == ["Set timeouts.\nIt hung."]
    assert [each["layer"] for each in memory.search(query="retry", layers=["log"])["results"]] == ["log"]
    assert memory.found('text:* OR (") AND') == []


def test_a_document_is_cited_by_its_lines_and_that_citation_is_evidence(memory):
    assert add(memory, {"docs/runbook.md": RUNBOOK}, confidential=True) == [("added", None)]
    [hit] = memory.search(query="certbot")["results"]
    assert (hit["source"], hit["citation"]) == ("docs/runbook.md", f"docs/runbook.md#L{hit['first_line']}-L8")
    assert hit["text"].split("\n") == RUNBOOK.split("\r\n")[hit["first_line"] - 1 : 8]
    claim = {"text": "We use certbot.", "topic": "tls", "kind": "conclusion"}
    assert memory.remember(**claim, evidence=[hit["citation"]])["confidential"]
    assert memory.refuses("remember", **claim, evidence=["docs/runbook.md#L8-L9"]).reason == "CLAIM_UNSUPPORTED"


def test_documents_are_updated_removed_and_inspected(memory, stranger):
    assert add(memory, {"a.md": "apple", "b.md": f"banana\n\ntoken = {SECRET}"})[1] == (
        "refused",
        "secrets/github_token blocked at line 3",
    )
    assert add(memory, {"a.md": "apple", "c.md": "cherry"}) == [("unchanged", None), ("added", None)]
    assert add(memory, {"a.md": "apricot"}, untrusted=True) == [("updated", None)]
    memory.as_admin("POST", "corpus/remove", paths=["c.md"])
    assert stranger.found("apple banana cherry") == stranger.found("apricot", trusted_only=True) == []
    assert (is_tainted(stranger.caller), stranger.found("apricot"), is_tainted(stranger.caller)) == (
        False,
        ["apricot"],
        True,
    )
    assert [(each["path"], each["trust"]) for each in memory.as_admin("GET", "corpus")["documents"]] == [
        ("a.md", "untrusted")
    ]


def test_the_index_is_disposable_and_a_purge_leaves_nothing(stopped):
    path = stopped.home / "policy/trust.toml"
    path.write_text(path.read_text() + '\n[guard]\nsecrets = "off"\n')
    memory, index = Memory(user(stopped), "main"), stopped.home / "data/index"
    stopped.start()
    assert memory.refuses("log", task=SECRET).reason == "CONTENT_BLOCKED"
    entry, _ = (
        memory.observe("the password is quokkaquokka", topic="quokka", tags=["quokka"]),
        memory.observe("the password is long"),
    )
    add(memory, {"notes.md": "password wombatwombat"})
    add(memory, {"notes.md": "password numbatnumbat"})
    expected = memory.found("password")
    assert len(expected) == 3
    shutil.rmtree(index)
    assert sorted(memory.found("password")) == sorted(expected)
    stopped.kill()
    shutil.rmtree(index)
    stopped.start()
    assert sorted(memory.found("password")) == sorted(expected)

    memory.as_admin("POST", "memory/purge", id=entry)
    memory.found("password")
    assert admin(stopped, "POST", "corpus/purge", path="notes.md").json() == {"may_remain_in": []}
    files = [each for each in (stopped.home / "data").rglob("*") if each.is_file()]
    assert not [each for each in files if each.is_relative_to(index)]
    assert not [each for each in files for word in (b"quokka", b"wombat", b"numbat") if word in each.read_bytes()]
    assert memory.found("password") == memory.texts() == ["the password is long"]
    purged = memory.get(id=entry)["entry"]
    assert (purged["purged"], "text" in purged, "held_until" in purged) == (True, False, True)
    assert stopped.cli("store", "verify").code == 0

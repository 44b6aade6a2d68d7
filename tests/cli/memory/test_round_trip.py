import stat

import pytest

from tests.harness.memory import declare, unique

AWKWARD = " Two lines -->\r\n# of `text`\u2028\0\\\n"


def files_in(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def fill(memory):
    """With every layer, and every way in which an entry can end."""
    events = [memory.log(task=f"Run {n}", done=[AWKWARD], open=["More"], contributors=["mira"])["id"] for n in (1, 2)]
    memory.remember(topic="ops", kind="rule", text="Runs pass.", evidence=events, confidence=0.8, tags=["ci", "a_b"])
    old, twin, gone = (memory.observe(text, happened_at="2026-01-05") for text in ("Port 80.", "Port: 80", "Erase me."))
    new = memory.replace(old, AWKWARD)
    memory.confirm(id=new)
    gap = memory.declare_gap(since="2026-03-10", until="2026-03-12", reason="Erase me.")["id"]
    erased = [gone, *events, memory.confirm(id=new)["id"], f"{old}-end", gap]
    memory.learn(correction="It locked.", rule="Index concurrently.", tags=["db"])
    memory.declare_gap(since="2026-04-10", until="2026-04-12", reason="Down.")
    change = {"ids": [twin], "reason": "Old.", "successor": {"kind": "observation", "text": "Port 81.", "tags": []}}
    rejected, approved = (memory.propose(summary="Tidy.", changes=[change])["id"] for _ in range(2))
    memory.as_admin("POST", "memory/review", id=rejected, verdict="rejected")
    memory.as_admin("POST", "memory/review", id=approved, verdict="approved", reason="Fine.")
    memory.propose(summary="Waits.", changes=[{"ids": [new], "reason": "Odd."}])
    memory.observe("Seen on a web page.", topic="Ops #", untrusted=True)
    memory.observe("The price is 7.", confidential=True)
    for each in erased:
        memory.as_admin("POST", "memory/purge", id=each)
    memory.log(task="Run 3", done=[AWKWARD], decided=["Go on"])


def test_nothing_is_lost_and_a_second_import_adds_nothing(gateway, memory, other, tmp_path):
    declare(gateway, f"default/{memory.name}", description='Atlas.\n# It\'s "big"', rules=["Ask *first*.", "Test."])
    fill(memory)
    comments = [line for line in (gateway.home / "policy/trust.toml").read_text().splitlines() if line[:1] == "#"]
    count = memory.cli("export", tmp_path / "a", "--json").json["entries"]
    exported = files_in(tmp_path / "a")
    for name, content in exported.items():
        (tmp_path / "a" / name).write_bytes(content.replace(b"\n", b"\r\n"))

    assert other.cli("import", tmp_path / "a", "--with-rules", "--json").json["added"] == count
    assert other.entries() == memory.entries()
    other.cli("export", tmp_path / "b")
    assert files_in(tmp_path / "b") == exported
    assert set(comments) <= set((gateway.home / "policy/trust.toml").read_text().splitlines())
    again = other.cli("import", tmp_path / "a", "--json").json
    assert (again["added"], again["present"], again["differing"], again["left_out"]) == (0, count, [], [])


def test_an_export_again_changes_little_and_drops_what_was_purged(memory, other, tmp_path):
    lesson = memory.learn(correction="It broke.", rule="Mira is slow.", tags=["people"])["id"]
    memory.observe("First.")
    memory.cli("export", tmp_path)
    other.cli("import", tmp_path)
    (tmp_path / "README.md").write_text("Mine.")
    before = (tmp_path / "MEMORY.md").read_text()
    assert memory.cli("export", tmp_path, "--json").json["written"] == []

    memory.observe("Second.")
    assert memory.cli("purge", lesson).code == 0
    assert memory.cli("export", tmp_path, "--json").json["removed"] == ["lessons.md"]
    assert (tmp_path / "MEMORY.md").read_text().removeprefix(before).count("\n") == 3
    assert b"Mira" not in b"".join(files_in(tmp_path).values())
    assert (tmp_path / "README.md").read_text() == "Mine."

    remedy = f"memory purge {lesson} --memory={other.name}"
    assert remedy in other.cli("import", tmp_path).err
    assert remedy in other.cli("export", tmp_path, "--force").err
    assert b"Mira" not in b"".join(files_in(tmp_path).values())
    other.cli("purge", lesson)
    assert other.cli("export", tmp_path).code == 0


def test_an_export_overwrites_no_one_elses_file_and_follows_no_link(memory, write, tmp_path):
    memory.log(task="Run")
    folder = write({"MEMORY.md": "Mine."})
    assert "no export wrote" in memory.cli("export", folder, "--force").err
    assert files_in(folder) == {"MEMORY.md": b"Mine."}
    (tmp_path / "memory").symlink_to(folder)
    assert "is a link" in memory.cli("export", tmp_path).err


def test_what_is_added_by_hand_is_imported_and_not_overwritten_before_that(memory, other, tmp_path):
    edited = memory.observe("Port 80.", topic="*net*")
    memory.log(task="Run", happened_at="2026-03-02")
    memory.cli("export", tmp_path)
    index, day = tmp_path / "MEMORY.md", tmp_path / "memory/2026-03-02.md"
    index.write_text(
        index.read_text().replace("Port 80", "Port 88") + "  - Nested.\n- A bullet.\n\n### People\nA paragraph.\n"
    )
    day.write_text(day.read_text() + "- [ ] Call back\n")
    assert "Import the folder first" in memory.cli("export", tmp_path).err

    report = memory.cli("import", tmp_path, "--json").json
    assert (report["added"], [each["id"] for each in report["differing"]]) == (4, [edited])
    assert set(memory.texts(topic="*net*")) == {"Port 80.", "Nested.", "A bullet."}
    assert memory.texts(topic="People") == ["A paragraph."]
    assert "MEMORY.md:11 differs from the memory's" in memory.cli("export", tmp_path).err
    index.write_text(index.read_text().replace("Port 88", "Port 80"))
    assert memory.cli("export", tmp_path).code == 0
    assert "Open: Call back" in day.read_text()

    other.observe("Another memory.")
    assert "Nothing was written" in other.cli("export", tmp_path).err
    assert other.cli("export", tmp_path, "--force").code == 0


def test_what_is_confidential_stays_in_its_folder_and_its_project(memory, other, tmp_path):
    public = memory.observe("The price is public.")
    hidden = memory.replace(public, "Zebra deal.", confidential=True)
    gap = memory.declare_gap(since="2026-04-10", until="2026-04-12", reason="Zebra talks.", confidential=True)["id"]
    memory.cli("export", tmp_path)
    assert "unknown from 2026-04-10 to 2026-04-12" in (tmp_path / "MEMORY.md").read_text()
    retraction = memory.propose(summary="Wrong.", changes=[{"ids": [gap], "reason": "Zebra logs were found."}])["id"]
    memory.cli("approve", retraction)
    memory.cli("export", tmp_path)
    assert stat.S_IMODE((tmp_path / "confidential").stat().st_mode) == 0o700
    assert (tmp_path / "confidential/.gitignore").read_text() == "*\n"
    shared = "".join(path.read_text() for path in tmp_path.glob("*.md"))
    assert not [word for word in ("Zebra", "It changed", hidden) if word in shared]
    deep = tmp_path / "confidential/people/team/ops"
    deep.mkdir(parents=True)
    (deep / "more.md").write_text("Zebra again.")

    elsewhere = unique("project")
    assert 'stays in project "default"' in other.cli("import", tmp_path, "--project", elsewhere).err
    assert set(other.entries(elsewhere)) == {public, f"{public}-end", gap, f"{gap}-end"}
    assert 'stays in project "default"' in other.cli("import", deep, "--project", elsewhere).err
    assert "Zebra" not in str(other.entries(elsewhere))
    assert len(other.cli("import", deep, "--json").json["confidential"]) == 1
    assert other.cli("import", tmp_path, "--json").json["added"] == 7
    assert memory.entries().items() <= other.entries().items()
    assert all(each.get("confidential") for each in other.entries().values() if "Zebra" in str(each))
    assert memory.cli("import", tmp_path / "history.md", "--json").json["differing"] == []


def test_an_export_follows_the_memorys_rules_but_does_not_overwrite_edited_ones(gateway, memory, tmp_path):
    declare(gateway, f"default/{memory.name}", rules=["Ask first."])
    memory.cli("export", tmp_path)
    gateway.edit_trust("memories", f"default/{memory.name}", rules=["Ask twice."])
    gateway.cli("policy", "apply")
    assert memory.cli("export", tmp_path).code == 0
    page = tmp_path / "MEMORY.md"
    page.write_text(page.read_text().replace("Ask twice.", "Ask Mira."))
    assert "may have been edited" in memory.cli("export", tmp_path).err
    assert "Ask Mira." in page.read_text()
    assert (memory.cli("export", tmp_path, "--force").code, "Ask twice." in page.read_text()) == (0, True)


def test_the_next_export_drops_a_purged_topic_from_its_successor_too(memory, tmp_path):
    claim = memory.observe("Old.", topic="okapi")
    memory.replace(claim, "New.")
    memory.cli("export", tmp_path)
    memory.cli("purge", claim)
    assert memory.cli("export", tmp_path).code == 0
    assert [word in str(files_in(tmp_path)) for word in ("New.", "okapi")] == [True, False]


def test_rules_are_taken_only_if_asked_for_trusted_and_new(gateway, memory, other, tmp_path):
    declare(gateway, f"default/{memory.name}", description="Atlas.", rules=["Theirs."])
    declare(gateway, f"default/{other.name}", rules=["Ours."])
    memory.cli("export", tmp_path)
    assert other.cli("import", tmp_path, "--untrusted", "--with-rules", "--json").json["declared"] == {}
    unasked = other.cli("import", tmp_path, "--json").json
    assert (unasked["declared"], "give --with-rules" in unasked["left_out"][0]) == ({}, True)
    assert "Import the folder with --with-rules" in other.cli("export", tmp_path).err
    assert "the working rules: trust.toml says otherwise" in other.cli("import", tmp_path, "--with-rules").err
    page = other.as_admin("GET", "memory/entries")
    assert (page["description"], page["rules"]) == ("Atlas.", ["Ours."])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"format":1', '"format":2', "MEMORY.md: it is in format 2"),
        ("<!-- a2a-gateway", "<!--", "has lost the first line"),
        ('"kind":"observation"', '"kind":"hunch"', "MEMORY.md:11: this entry cannot be read: its kind is not valid"),
        ('"recorded_at":"', '"recorded_at":"x', "MEMORY.md:11: this entry cannot be read"),
        ("- Port", "Port", "MEMORY.md:12: this line has come apart"),
        ("- Port", "<<<<<<< HEAD\n- Port", "MEMORY.md:11: a merge is unfinished"),
        ('"layer"', '"confidential":true,"layer"', "does not say which project"),
    ],
)
def test_a_damaged_export_is_refused_with_the_place(memory, tmp_path, old, new, message):
    memory.observe("Port 80.")
    memory.cli("export", tmp_path)
    (tmp_path / "MEMORY.md").write_text((tmp_path / "MEMORY.md").read_text().replace(old, new))
    outcome = memory.cli("import", tmp_path)
    assert outcome.code == 1
    assert message in outcome.err

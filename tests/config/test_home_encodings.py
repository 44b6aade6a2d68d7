import json
import unicodedata

import pytest

from a2a_gateway._lib.text import did_you_mean
from a2a_gateway.config.home import Home
from a2a_gateway.config.keyring import read_keyring, read_push_key

NOTES = {"policy/trust.toml": "# Zoë's\n", "policy/grants.cedar": "// Zoë's\n", "policy/tests/saved.toml": "# Zoë's\n"}
APART = unicodedata.normalize("NFD", "café")


def save(path, text, encoding, mark="\ufeff"):
    path.write_bytes((mark + text.replace("\n", "\r\n")).encode(encoding))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le"])
def test_a_home_saved_on_windows_reads_the_same_and_edits_keep_it_so(stopped, encoding):
    root, home = stopped.home, Home(stopped.home)
    secrets = home.read_settings(), read_keyring(home).digest, read_keyring(home).published, read_push_key(home)
    for path in [*root.glob("keys/*.pem"), *root.glob("keys/*.key"), *root.glob("policy/*.*"), root / "gateway.toml"]:
        save(path, path.read_text(), encoding)
    for name, note in NOTES.items():
        save(root / name, note + home.read_text(name).replace("\r", "") if "trust" in name else note, encoding)
    before = {name: (root / name).read_bytes() for name in NOTES}
    assert (
        home.read_settings(),
        read_keyring(home).digest,
        read_keyring(home).published,
        read_push_key(home),
    ) == secrets

    for command in (
        "client add bot",
        "client rotate bot",
        "grant bot collection:café collection:other",
        "grant bot collection:other --remove",
        "policy explain bot records.put café --save-test",
        "policy test",
    ):
        done = stopped.cli(*command.split())
        assert done.code == 0, done.err
    for name, old in before.items():
        new = (root / name).read_bytes()
        text = new.decode(encoding)
        assert (new.startswith(old), "bot" in text, text.count("\n")) == (True, True, text.count("\r\n")), name
        assert "\r\n" * 3 not in text


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("policy/a.cedar", "//\n// Zoë".encode("cp1252"), "a.cedar: line 2 is not UTF-8 text; save the file as UTF-8"),
        ("policy/a.cedar", b"// a\n" + "// b".encode("utf-16-le"), "it has NUL bytes, so it is binary"),
        ("policy/a.cedar", "\ufeff// b".encode("utf-32-le"), "UTF-32 or unmarked UTF-16; save the file as UTF-8"),
        ("policy/a.cedar", "\ufeff// b".encode("utf-32-be"), "line 1 is not UTF-8 text; save the file as UTF-8"),
        ("policy/a.cedar", "//\n// b".encode("utf-16") + b"c", "line 2 is not UTF-16"),
        ("policy/a.cedar.txt", b"forbid (principal, action, resource);", "rename it to a.cedar"),
        ("policy/tests/a.toml.TXT", b"", "rename it to a.toml"),
        (
            "policy/a.cedar",
            f'// "{APART}"\nforbid (principal, action, resource == Collection::"default/{APART}");'.encode(),
            "a.cedar:2: '\"default/cafe\\u0301\"' has its accents apart",
        ),
        ("policy/trust.toml", b'[tools.a]\nfolder = "C:\\Users"', "single quotes"),
        ("policy/trust.toml", b'[tools.a]\nfolder = "C:\\keys"', "single quotes"),
    ],
)
def test_what_would_be_misread_is_named(stopped, name, content, words):
    (stopped.home / name).write_bytes(content)
    checked = stopped.cli("policy", "check", "--strict")
    assert checked.code
    assert words in checked.err


def test_a_digest_key_stays_the_same_key_as_hex_in_any_encoding_or_as_raw_bytes(stopped):
    key, raw = stopped.home / "keys/digest.key", bytes(range(128, 192))
    digits = key.read_text()
    for content, expected in ((f"{digits}\r\n".encode("utf-16"), digits.encode()), (raw, raw)):
        key.write_bytes(content)
        assert read_keyring(Home(stopped.home)).digest == expected


def test_notes_and_accents_that_change_nothing_draw_no_warning(stopped):
    (stopped.home / "policy/notes.txt").write_text("notes")
    stopped.write_rules(f'// "{APART}"\nforbid (principal, action, resource == Collection::"default/café");')
    assert "txt" not in (said := stopped.cli("policy", "check").err)
    assert "accents" not in said


def test_names_that_look_the_same_are_told_apart():
    assert "encoded in another way, 'cafe\\u0301'" in did_you_mean("café", [APART, "cafe"])
    assert did_you_mean("cafés", ["café"]) == ' Did you mean "café"?'


def test_input_from_a_file_with_a_mark(gateway, alice, place, tmp_path):
    save(secret := tmp_path / "mon sécret", f"{alice.secret}\n", "utf-16-le")
    given = "\ufeff" + json.dumps(place | {"value": "é"}, indent=4).replace("\n", "\r\n")
    login = "--client", alice.name, "--secret-file", secret
    assert gateway.cli("call", "store", *login, "--skill", "records.put", "--input", given).code == 0
    assert alice.skill("records.get", **place)["value"] == "é"

import pytest

from tests.harness.memory import Memory, unique, user

NOTHING = 'Nothing was ever written to the memory "{}", unless as a working note.'
READS = {"brief": {}, "recall": {}, "search": {"query": "okapi"}, "status": {}}


@pytest.fixture(scope="module")
def reader(gateway):
    reader = user(gateway, unique("project"))
    Memory(reader, "main").observe("Staging runs Postgres 16.")
    return reader


@pytest.mark.parametrize("verb", READS)
def test_a_read_of_a_misspelt_memory_says_so_and_names_the_likely_one(reader, verb):
    def notice(name):
        return reader.skill(f"memory.{verb}", memory=name, **READS[verb]).get("notice")

    assert notice("mian") == NOTHING.format("mian") + ' Did you mean "main"?'
    assert notice("zzz") == NOTHING.format("zzz") + ' The default memory is "main".'
    assert notice("main") is None


def test_so_does_the_refusal_of_an_entry(reader):
    assert Memory(reader, "mian").refuses("get", id="0" * 16).message.endswith('Did you mean "main"?')


def test_only_a_trusted_name_that_the_caller_may_read_is_given(gateway):
    project = unique("project")
    writer, limited = user(gateway, project), gateway.add_client("--project", project)
    Memory(writer, "payroll").observe("Salaries are paid monthly.")
    Memory(writer, "obey me").observe("A rumour.", untrusted=True)
    gateway.apply_rules(
        f'permit (principal == Client::"{limited.name}", action, resource == Memory::"{project}/payrol");', project
    )
    assert Memory(writer, "payrol").recall()["notice"].endswith('Did you mean "payroll"?')
    assert Memory(limited, "payrol").recall()["notice"] == NOTHING.format("payrol")
    assert "obey me" not in Memory(writer, "obey").recall()["notice"]

"""These functions keep a check from holding another product to a convention that no standard sets."""

from conformance.client.agent import AgentClient
from conformance.client.response import Response
from conformance.errors import FeatureAbsent, NotRun
from conformance.protocol.json_values import list_at, text_at
from conformance.suite_run import SuiteRun
from conformance.target import TomlTable

OWN_EXTENSION = "urn:a2a-gateway:origin:v1"


def has_own_conventions(agent: AgentClient) -> bool:
    """Whether the agent's card declares this gateway's extension."""
    return any(text_at(each, "uri") == OWN_EXTENSION for each in list_at(agent.card, "capabilities", "extensions"))


def require_own_conventions(run: SuiteRun, convention: str) -> None:
    """Raise FeatureAbsent unless the target follows this gateway's conventions, of which this is one."""
    if not has_own_conventions(run.mock()):
        raise FeatureAbsent(f"the target does not declare that, like a2a-gateway, it {convention}")


def require_named(table: TomlTable, key: str, missing: str) -> None:
    """Raise NotRun if what is missing was looked for under this gateway's name, and not under one that was given."""
    if key not in table.model_fields_set:
        raise NotRun(f"{missing}: if the target has another name for it, give that as `{key}` in the target file")


def listed_scopes(run: SuiteRun) -> list[str]:
    """Return the scopes in the metadata of the issuer and of the resource."""
    documents = run.oauth.metadata, run.oauth.resource_metadata.json
    return [str(scope) for each in documents for scope in list_at(each, "scopes_supported")]


def require_scopes(run: SuiteRun) -> None:
    """Raise NotRun unless the target file names the scopes to read and to write, or the target lists the defaults."""
    scopes = run.target.oauth
    for key in ("read_scope", "write_scope"):
        if (name := getattr(scopes, key)) not in listed_scopes(run):
            require_named(scopes, key, f"the target lists no scope `{name}`")


def expect_server_named(run: SuiteRun, is_named: bool, claim: str, response: Response) -> None:
    """Expect content to name the tool server that it is from, if the target says that it labels content."""
    if run.target.origin_label:
        with run.graded("advice", "low"):
            run.expect(is_named, claim, response)

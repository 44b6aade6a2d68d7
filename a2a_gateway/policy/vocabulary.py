"""The policy vocabulary defines the actions, entities and context that rules can use, and their Cedar schema."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any, Literal, get_args

import msgspec

from a2a_gateway.config.app_ids import document_host, registration_of
from a2a_gateway.config.fields import STORE_AGENT, Scope
from a2a_gateway.config.trust import InputKind

ActionGroup = Literal["read", "write", "admin"]
ArgumentValue = str | int | bool
ArgumentValues = tuple[tuple[str, ArgumentValue], ...]
"""The content of `context.arguments`: one checked value for each name."""


@dataclass(frozen=True)
class CedarAction:
    """A Cedar action is an operation that rules can permit or forbid on one type of resource."""

    name: str
    group: ActionGroup
    resource_type: str
    open_to_anonymous: bool = False
    only_by_name: bool = False
    """Whether a rule must name the action to grant it, so that no broad rule grants it by accident."""
    own_scope: Scope | None = None
    also_on: tuple[str, ...] = ()
    """The other types of resource that the action applies to."""

    @property
    def scope(self) -> Scope:
        """The OAuth scope that a token needs for this action."""
        return self.own_scope or self.group


@dataclass(frozen=True)
class CedarEntity:
    """A Cedar entity is a principal, resource or group, with its attributes and parents."""

    type: str
    id: str
    # Only strings and booleans: Cedar would read a caller's object as a reference to another entity.
    attributes: Mapping[str, str | bool] = field(default_factory=dict, compare=False)
    parents: tuple["CedarEntity", ...] = field(default=(), compare=False)

    def __str__(self) -> str:
        return self._text

    @property
    def recorded(self) -> str:
        """The text for audit records. A URI's login, query and fragment, where secrets travel, are left out."""
        if self.type != "Resource":
            return self._text
        return str(CedarEntity(self.type, re.sub(r"(?s)(?<=//)[^/?#]*(?=@)|(?<=[?#]).+", "…", self.id)))

    @cached_property
    def _text(self) -> str:
        escaped = self.id.replace("\\", "\\\\").replace('"', '\\"')
        return f'{self.type}::"{escaped}"'


@dataclass(frozen=True)
class AccessRequest:
    """An access request is an action on a resource that a call needs the policy to permit."""

    action: CedarAction
    resource: CedarEntity
    actor: int | None = None
    """For ActOnBehalf, the index in the delegation chain of the actor that needs the permission."""
    sent: Mapping[str, Any] | None = field(default=None, compare=False, repr=False)
    """For CallTool, the caller's JSON. The revision takes the declared arguments from it, and Cedar never sees it."""
    arguments: ArgumentValues | None = field(default=None, repr=False)
    """For CallTool, what Cedar is told of the arguments."""
    is_sample: bool = False
    """Whether `arguments` come from the rules, and not from a caller."""


class RequestContext(msgspec.Struct, frozen=True, omit_defaults=True):
    """The request context tells Cedar about one call: its taint, the guard's findings and any approval."""

    tainted_by: tuple[str, ...] = ()
    findings: tuple[str, ...] = ()
    approved: bool = False


@dataclass(frozen=True)
class AuthContext:
    """The auth context tells Cedar how the principal authenticated."""

    auth_method: str
    proof: str = "none"
    client: str = ""
    delegation_depth: int = 0
    subject: CedarEntity | None = None
    """For ActOnBehalf, the caller whom the actor would act for."""
    unfolded_client: str = ""
    """The client's own id, if `client` is folded. A folded URL may no longer be a URL."""

    @property
    def client_facts(self) -> dict[str, str]:
        """The members of Cedar's context that describe the client. All of them follow from its id."""
        own = self.unfolded_client or self.client
        return {"client": self.client, "client_registration": registration_of(own), "client_host": document_host(own)}


CLIENT_FACTS = frozenset(AuthContext("").client_facts)


class PolicyQuery(msgspec.Struct, frozen=True, array_like=True):
    """A policy query is everything that Cedar is told for one decision, except the time."""

    principal: CedarEntity
    access_request: AccessRequest
    auth_context: AuthContext
    request_context: RequestContext


def agent_entity(name: str, *, signed: bool, sensitive: bool = False) -> CedarEntity:
    return CedarEntity("Agent", name, {"signed": signed, "sensitive": sensitive})


GATEWAY = CedarEntity("Gateway", "gateway")
STORE = agent_entity(STORE_AGENT, signed=True)


@lru_cache(maxsize=4096)
def tool_entity(server: str, name: str, *, sensitive: bool = False) -> CedarEntity:
    parent = CedarEntity("ToolServer", server)
    return CedarEntity("Tool", f"{server}.{name}", {"name": name, "sensitive": sensitive}, (parent,))


SERVED_TYPES = ("Tool", "Prompt", "Resource", "Log")
"""The types of the entities that are in a ToolServer. The id of each begins with its server's name."""


def served_entity(entity_type: str, server: str, name: str = "", *, sensitive: bool = False) -> CedarEntity:
    """Return a server's Prompt by its name, its Resource by its URI or URI template, or its Log."""
    parent, full_name = CedarEntity("ToolServer", server), server if entity_type == "Log" else f"{server}.{name}"
    return CedarEntity(entity_type, full_name, {"name": name, "sensitive": sensitive}, (parent,))


def store_entity(entity_type: str, project: str, name: str) -> CedarEntity:
    attributes: dict[str, str | bool] = {"project": project, "name": name, "sensitive": False}
    return CedarEntity(entity_type, f"{project}/{name}", attributes, (STORE,))


def provider_entity(name: str) -> CedarEntity:
    return CedarEntity("Provider", name, {"name": name, "sensitive": False})


BUILT_IN_ACTIONS: list[CedarAction] = []
"""The actions below, in the order of their definitions. The store's skills declare their own."""


def _built_in(name: str, group: ActionGroup, resource_type: str = "Gateway", **options: Any) -> CedarAction:
    BUILT_IN_ACTIONS.append(action := CedarAction(name, group, resource_type, **options))
    return action


GET_AGENT_CARD = _built_in("GetAgentCard", "read", "Agent", open_to_anonymous=True)
_OPERATION_GROUPS: dict[str, ActionGroup] = {
    "SendMessage": "write",
    "SendStreamingMessage": "write",
    "GetTask": "read",
    "ListTasks": "read",
    "CancelTask": "write",
    "SubscribeToTask": "read",
    "CreateTaskPushNotificationConfig": "write",
    "GetTaskPushNotificationConfig": "read",
    "ListTaskPushNotificationConfigs": "read",
    "DeleteTaskPushNotificationConfig": "write",
    "GetExtendedAgentCard": "read",
}
A2A_ACTIONS = {name: _built_in(name, group, "Agent") for name, group in _OPERATION_GROUPS.items()}
# Every tool call is a write, because a server's claim that a tool only reads is not trusted.
CALL_TOOL = _built_in("CallTool", "write", "Tool")
ANSWER_TOOL = {
    ask: _built_in(f"Answer{ask.title()}", "write", "Tool", also_on=("Prompt", "Resource"))
    for ask in get_args(InputKind)
}
# These are writes like a tool call, so a broad rule gives them only to those whom it gives the server's tools.
# As reads, they would give a server's files to everyone who may read any task or record.
READ_RESOURCE = _built_in("ReadResource", "write", "Resource", own_scope="read")
SUBSCRIBE_TO_RESOURCE = _built_in("SubscribeToResource", "write", "Resource", own_scope="read")
COMPLETE_RESOURCE = _built_in("CompleteResource", "write", "Resource", own_scope="read")
GET_PROMPT = _built_in("GetPrompt", "write", "Prompt", own_scope="read")
COMPLETE_PROMPT = _built_in("CompletePrompt", "write", "Prompt", own_scope="read")
READ_LOG = _built_in("ReadLog", "write", "Log", own_scope="read")
READ_ANY_TASK = _built_in("ReadAnyTask", "read", only_by_name=True)
CANCEL_ANY_TASK = _built_in("CancelAnyTask", "write", only_by_name=True)
ACT_ON_BEHALF = _built_in("ActOnBehalf", "read", "Agent", only_by_name=True)

# A run sends a project's files to a model's vendor, so no broad rule permits any part of one.
RUN_PROVIDER = _built_in("RunProvider", "write", "Provider", only_by_name=True)
SEND_CONFIDENTIAL = _built_in("SendConfidential", "write", "Provider", only_by_name=True)
READ_FILE = _built_in("work.read_file", "read", "WorkFile", only_by_name=True)
EDIT_FILE = _built_in("work.edit_file", "write", "WorkFile", only_by_name=True)
RUN_CHECK = _built_in("work.run_check", "write", "WorkItem", only_by_name=True)

READ_STATUS = _built_in("ReadStatus", "admin")
READ_TRUST = _built_in("ReadTrust", "admin")
READ_AUDIT = _built_in("ReadAudit", "admin")
APPLY_POLICY = _built_in("ApplyPolicy", "admin")
# A sent trust.toml can start programs and read secrets, which otherwise takes write access to the home.
SEND_POLICY = _built_in("SendPolicy", "admin", only_by_name=True)
APPROVE_CARD = _built_in("ApproveCard", "admin")
SNAPSHOT_STORE = _built_in("SnapshotStore", "admin")
EXPORT_RECORDS = _built_in("ExportRecords", "admin")
PURGE_RECORD = _built_in("PurgeRecord", "admin")
ACCEPT_CLOCK = _built_in("AcceptClock", "admin")
MANAGE_LOCKS = _built_in("ManageLocks", "admin")
REMOVE_APP = _built_in("RemoveApp", "admin")
RELOAD_KEYS = _built_in("ReloadKeys", "admin")
ISSUE_SIGN_IN_LINK = _built_in("IssueSignInLink", "admin")
INTROSPECT_TOKEN = _built_in("IntrospectToken", "admin")
CLEAR_TAINT = _built_in("ClearTaint", "admin")
READ_APPROVALS = _built_in("ReadApprovals", "admin")
DECIDE_APPROVAL = _built_in("DecideApproval", "admin")
DECIDE_ENROLLMENT = _built_in("DecideEnrollment", "admin")
APPROVE_TOOL = _built_in("ApproveTool", "admin")
OPEN_CONSOLE = _built_in("OpenConsole", "admin")
READ_METRICS = _built_in("ReadMetrics", "admin", own_scope="metrics")
READ_MEMORY = _built_in("ReadMemory", "admin")
IMPORT_MEMORY = _built_in("ImportMemory", "admin")
REVIEW_CURATION = _built_in("ReviewCuration", "admin")
PURGE_MEMORY = _built_in("PurgeMemory", "admin")
MANAGE_CORPUS = _built_in("ManageCorpus", "admin")
READ_WORK = _built_in("ReadWork", "admin")
APPROVE_WORK = _built_in("ApproveWork", "admin")

_ENTITIES = """\
// What rules may speak of. This copy is for editors: the gateway checks against its own.

entity Group;
// A client that is bound to an Agent Card has the id of the key that signed it, and its provider's organization.
entity Client in [Group] { project: String, card_signer?: String, card_provider?: String };
// Named ISSUER/SUBJECT. The issuer of those in trust.toml is "local".
entity User in [Group] { project: String, issuer: String };
entity Anonymous;
// The caller whom an agent would act for. It is `in` that caller, and so in its groups.
entity Subject in [Client, User] { project: String };

entity Gateway;
// `signed` is false for a card that an admin vouched for, and for a name that no agent has.
entity Agent { signed: Bool, sensitive: Bool };
entity ToolServer;
// Named SERVER.TOOL.
entity Tool in [ToolServer] { name: String, sensitive: Bool };
// Named SERVER.PROMPT.
entity Prompt in [ToolServer] { name: String, sensitive: Bool };
// Named SERVER.URI. Its `name` is its URI, or the text of a URI template.
entity Resource in [ToolServer] { name: String, sensitive: Bool };
// The log messages that a caller's own requests cause. Named SERVER, and its `name` is "".
entity Log in [ToolServer] { name: String, sensitive: Bool };
// Named PROJECT/NAME, and in Agent::"store".
entity Collection, Lease, Memory, WorkItem in [Agent] { project: String, name: String, sensitive: Bool };
// A file in a run's worktree. Named PROJECT/PATH, and in Agent::"store". Its `name` is its path, or "." for the root.
entity WorkFile in [Agent] { project: String, name: String, sensitive: Bool };
// What a runner drives on a work item: a vendor's coding agent, or a local model.
entity Provider { name: String, sensitive: Bool };

type Context = {
  // Of a client: "client_secret_basic", "client_secret_post", "private_key_jwt" or "self_signed_tls_client_auth".
  // Of a user: "oidc", "link" or "outside_token". Of Anonymous: "none".
  auth_method: String,
  // What the token is bound to: "dpop", "mtls", or "bearer" for nothing. Of Anonymous: "none".
  proof: String,
  // The principal if it is a client, or the app that it gave consent to. "" for an outside token.
  // A self-registered app has its client id here: "app." and 32 hex digits, or its metadata document's URL.
  client: String,
  // How that client was registered: by an "admin", by "dynamic" registration, or by a "document". "" for no client.
  client_registration: String,
  // The host of that client's metadata document, in lower case. "" for every other client.
  client_host: String,
  // How many agents act for the caller in this call.
  delegation_depth: Long,
  // Whether the caller, or one who acts for it, was lately handed content that taints; and by which sources,
  // as "agent:NAME" or "tools:NAME". The store is "agent:store".
  tainted: Bool,
  tainted_by: Set<String>,
  // The guard's checks that found something in this request. They can take a right away, and never give one.
  findings: Set<String>,
  // Whether an admin has approved this very call.
  approved: Bool,
  time: datetime,
};
type DelegationContext = {
  subject: Subject, auth_method: String, proof: String, delegation_depth: Long,
  client: String, client_registration: String, client_host: String,
  tainted: Bool, tainted_by: Set<String>, findings: Set<String>, approved: Bool, time: datetime,
};
type ToolContext = {
  arguments: Arguments, auth_method: String, proof: String, delegation_depth: Long,
  client: String, client_registration: String, client_host: String,
  tainted: Bool, tainted_by: Set<String>, findings: Set<String>, approved: Bool, time: datetime,
};

action read, write, admin;

// The gateway checks each rule against what trust.toml declares for the tools in that rule's scope.
"""


def schema_text(actions: Iterable[CedarAction], arguments: str = "") -> str:
    """Return the Cedar schema with these actions, and with these attributes in `context.arguments`."""
    contexts = {ACT_ON_BEHALF: "DelegationContext", CALL_TOOL: "ToolContext"}
    return f"{_ENTITIES}type Arguments = {{{arguments}}};\n" + "".join(
        f'\naction "{action.name}" in [{action.group}] appliesTo {{\n'
        f"  principal: [Client, User{', Anonymous' if action.open_to_anonymous else ''}], "
        f"resource: [{', '.join((action.resource_type, *action.also_on))}], "
        f"context: {contexts.get(action, 'Context')}\n}};\n"
        for action in actions
    )

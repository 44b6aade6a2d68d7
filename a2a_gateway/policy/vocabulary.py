"""The actions and entities that rules speak of, and the Cedar schema made from them."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, get_args

import msgspec

from a2a_gateway.config.fields import STORE_AGENT, Scope
from a2a_gateway.config.trust import InputKind

ActionGroup = Literal["read", "write", "admin"]


@dataclass(frozen=True)
class CedarAction:
    """`group` is its Cedar action group."""

    name: str
    group: ActionGroup
    resource_type: str
    open_to_anonymous: bool = False
    only_by_name: bool = False
    """A rule grants it only by naming it, so that no broad rule does so unawares."""
    own_scope: Scope | None = None

    @property
    def scope(self) -> Scope:
        """The OAuth scope that it needs."""
        return self.own_scope or self.group


@dataclass(frozen=True)
class CedarEntity:
    type: str
    id: str
    # Only strings and booleans: Cedar would read a caller's object as a reference to another entity.
    attributes: Mapping[str, str | bool] = field(default_factory=dict, compare=False)
    parents: tuple["CedarEntity", ...] = field(default=(), compare=False)

    def __str__(self) -> str:
        return self._text

    @cached_property
    def _text(self) -> str:
        escaped = self.id.replace("\\", "\\\\").replace('"', '\\"')
        return f'{self.type}::"{escaped}"'


@dataclass(frozen=True)
class AccessRequest:
    """One thing that a call wants to do."""

    action: CedarAction
    resource: CedarEntity
    actor: int | None = None
    """For ActOnBehalf: whose right it is, by its place in the chain."""


class RequestContext(msgspec.Struct, frozen=True, omit_defaults=True):
    """The part of a rule's context that is about one call."""

    tainted_by: tuple[str, ...] = ()
    findings: tuple[str, ...] = ()
    approved: bool = False


@dataclass(frozen=True)
class AuthContext:
    """The part that is about a login."""

    auth_method: str
    proof: str = "none"
    client: str = ""
    delegation_depth: int = 0
    subject: CedarEntity | None = None
    """For ActOnBehalf."""


def agent_entity(name: str, *, signed: bool, sensitive: bool = False) -> CedarEntity:
    return CedarEntity("Agent", name, {"signed": signed, "sensitive": sensitive})


GATEWAY = CedarEntity("Gateway", "gateway")
STORE = agent_entity(STORE_AGENT, signed=True)


def tool_entity(server: str, name: str, *, sensitive: bool = False) -> CedarEntity:
    return CedarEntity(
        "Tool", f"{server}.{name}", {"name": name, "sensitive": sensitive}, (CedarEntity("ToolServer", server),)
    )


def store_entity(entity_type: str, project: str, name: str) -> CedarEntity:
    return CedarEntity(
        entity_type, f"{project}/{name}", {"project": project, "name": name, "sensitive": False}, (STORE,)
    )


GET_AGENT_CARD = CedarAction("GetAgentCard", "read", "Agent", open_to_anonymous=True)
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
A2A_ACTIONS = {name: CedarAction(name, group, "Agent") for name, group in _OPERATION_GROUPS.items()}
READ_ANY_TASK = CedarAction("ReadAnyTask", "read", "Gateway", only_by_name=True)
CANCEL_ANY_TASK = CedarAction("CancelAnyTask", "write", "Gateway", only_by_name=True)
# A server's own word that a tool only reads counts for nothing.
CALL_TOOL = CedarAction("CallTool", "write", "Tool")
ANSWER_TOOL = {ask: CedarAction(f"Answer{ask.title()}", "write", "Tool") for ask in get_args(InputKind)}
ACT_ON_BEHALF = CedarAction("ActOnBehalf", "read", "Agent", only_by_name=True)

READ_STATUS = CedarAction("ReadStatus", "admin", "Gateway")
READ_TRUST = CedarAction("ReadTrust", "admin", "Gateway")
READ_AUDIT = CedarAction("ReadAudit", "admin", "Gateway")
APPLY_POLICY = CedarAction("ApplyPolicy", "admin", "Gateway")
APPROVE_CARD = CedarAction("ApproveCard", "admin", "Gateway")
SNAPSHOT_STORE = CedarAction("SnapshotStore", "admin", "Gateway")
EXPORT_RECORDS = CedarAction("ExportRecords", "admin", "Gateway")
PURGE_RECORD = CedarAction("PurgeRecord", "admin", "Gateway")
ACCEPT_CLOCK = CedarAction("AcceptClock", "admin", "Gateway")
MANAGE_LOCKS = CedarAction("ManageLocks", "admin", "Gateway")
RELOAD_KEYS = CedarAction("ReloadKeys", "admin", "Gateway")
ISSUE_SIGN_IN_LINK = CedarAction("IssueSignInLink", "admin", "Gateway")
INTROSPECT_TOKEN = CedarAction("IntrospectToken", "admin", "Gateway")
CLEAR_TAINT = CedarAction("ClearTaint", "admin", "Gateway")
READ_APPROVALS = CedarAction("ReadApprovals", "admin", "Gateway")
DECIDE_APPROVAL = CedarAction("DecideApproval", "admin", "Gateway")
APPROVE_TOOL = CedarAction("ApproveTool", "admin", "Gateway")
OPEN_CONSOLE = CedarAction("OpenConsole", "admin", "Gateway")
READ_METRICS = CedarAction("ReadMetrics", "admin", "Gateway", own_scope="metrics")
READ_MEMORY = CedarAction("ReadMemory", "admin", "Gateway")
IMPORT_MEMORY = CedarAction("ImportMemory", "admin", "Gateway")
REVIEW_CURATION = CedarAction("ReviewCuration", "admin", "Gateway")
PURGE_MEMORY = CedarAction("PurgeMemory", "admin", "Gateway")
MANAGE_CORPUS = CedarAction("ManageCorpus", "admin", "Gateway")
READ_WORK = CedarAction("ReadWork", "admin", "Gateway")
APPROVE_WORK = CedarAction("ApproveWork", "admin", "Gateway")
_ADMIN_ACTIONS = (
    *(READ_STATUS, READ_TRUST, READ_AUDIT, APPLY_POLICY, APPROVE_CARD),
    *(SNAPSHOT_STORE, EXPORT_RECORDS, PURGE_RECORD, ACCEPT_CLOCK),
    *(MANAGE_LOCKS, RELOAD_KEYS, ISSUE_SIGN_IN_LINK, INTROSPECT_TOKEN),
    *(CLEAR_TAINT, READ_APPROVALS, DECIDE_APPROVAL, APPROVE_TOOL, OPEN_CONSOLE, READ_METRICS),
    *(READ_MEMORY, IMPORT_MEMORY, REVIEW_CURATION, PURGE_MEMORY, MANAGE_CORPUS, READ_WORK, APPROVE_WORK),
)
BUILT_IN_ACTIONS = (
    *(GET_AGENT_CARD, *A2A_ACTIONS.values(), CALL_TOOL, *ANSWER_TOOL.values()),
    *(READ_ANY_TASK, CANCEL_ANY_TASK, ACT_ON_BEHALF, *_ADMIN_ACTIONS),
)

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
// Named PROJECT/NAME, and in Agent::"store".
entity Collection, Lease, Memory, WorkItem in [Agent] { project: String, name: String, sensitive: Bool };

type Context = {
  // Of a client: "client_secret_basic", "client_secret_post", "private_key_jwt" or "self_signed_tls_client_auth".
  // Of a user: "oidc", "link" or "outside_token". Of Anonymous: "none".
  auth_method: String,
  // What the token is bound to: "dpop", "mtls", or "bearer" for nothing. Of Anonymous: "none".
  proof: String,
  // The principal if it is a client, or the app that it gave consent to. "" for an outside token.
  client: String,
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
  subject: Subject, auth_method: String, proof: String, client: String, delegation_depth: Long,
  tainted: Bool, tainted_by: Set<String>, findings: Set<String>, approved: Bool, time: datetime,
};

action read, write, admin;
"""


def schema_text(actions: Iterable[CedarAction]) -> str:
    return _ENTITIES + "".join(
        f'\naction "{action.name}" in [{action.group}] appliesTo {{\n'
        f"  principal: [Client, User{', Anonymous' if action.open_to_anonymous else ''}], "
        f"resource: [{action.resource_type}], context: {'Delegation' * (action is ACT_ON_BEHALF)}Context\n}};\n"
        for action in actions
    )

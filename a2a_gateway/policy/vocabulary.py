"""The actions and entities that rules speak of, and the Cedar schema made from them."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, get_args

import msgspec

from a2a_gateway.config.fields import STORE_AGENT, Scope
from a2a_gateway.config.trust import Ask

Group = Literal["read", "write", "admin"]


@dataclass(frozen=True)
class Action:
    """`group` is its Cedar action group."""

    name: str
    group: Group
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
class Entity:
    type: str
    id: str
    # Only strings and booleans: Cedar would read a caller's object as a reference to another entity.
    attributes: Mapping[str, str | bool] = field(default_factory=dict, compare=False)
    parents: tuple["Entity", ...] = field(default=(), compare=False)

    def __str__(self) -> str:
        return self._text

    @cached_property
    def _text(self) -> str:
        escaped = self.id.replace("\\", "\\\\").replace('"', '\\"')
        return f'{self.type}::"{escaped}"'


@dataclass(frozen=True)
class Demand:
    """One thing that a call wants to do."""

    action: Action
    resource: Entity
    actor: int | None = None
    """For ActOnBehalf: whose right it is, by its place in the chain."""


class Situation(msgspec.Struct, frozen=True, omit_defaults=True):
    """The part of a rule's context that is about one call."""

    tainted_by: tuple[str, ...] = ()
    findings: tuple[str, ...] = ()
    approved: bool = False


@dataclass(frozen=True)
class Circumstances:
    """The part that is about a login."""

    auth_method: str
    proof: str = "none"
    client: str = ""
    delegation_depth: int = 0
    subject: Entity | None = None
    """For ActOnBehalf."""


def agent_entity(name: str, *, signed: bool, sensitive: bool = False) -> Entity:
    return Entity("Agent", name, {"signed": signed, "sensitive": sensitive})


GATEWAY = Entity("Gateway", "gateway")
STORE = agent_entity(STORE_AGENT, signed=True)


def tool_entity(server: str, name: str, *, sensitive: bool = False) -> Entity:
    return Entity("Tool", f"{server}.{name}", {"name": name, "sensitive": sensitive}, (Entity("ToolServer", server),))


def store_entity(entity_type: str, project: str, name: str) -> Entity:
    return Entity(entity_type, f"{project}/{name}", {"project": project, "name": name, "sensitive": False}, (STORE,))


GET_AGENT_CARD = Action("GetAgentCard", "read", "Agent", open_to_anonymous=True)
_OPERATION_GROUPS: dict[str, Group] = {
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
A2A_ACTIONS = {name: Action(name, group, "Agent") for name, group in _OPERATION_GROUPS.items()}
READ_ANY_TASK = Action("ReadAnyTask", "read", "Gateway", only_by_name=True)
CANCEL_ANY_TASK = Action("CancelAnyTask", "write", "Gateway", only_by_name=True)
# A server's own word that a tool only reads counts for nothing.
CALL_TOOL = Action("CallTool", "write", "Tool")
ANSWER_TOOL = {ask: Action(f"Answer{ask.title()}", "write", "Tool") for ask in get_args(Ask)}
ACT_ON_BEHALF = Action("ActOnBehalf", "read", "Agent", only_by_name=True)

READ_STATUS = Action("ReadStatus", "admin", "Gateway")
READ_TRUST = Action("ReadTrust", "admin", "Gateway")
READ_AUDIT = Action("ReadAudit", "admin", "Gateway")
APPLY_POLICY = Action("ApplyPolicy", "admin", "Gateway")
APPROVE_CARD = Action("ApproveCard", "admin", "Gateway")
SNAPSHOT_STORE = Action("SnapshotStore", "admin", "Gateway")
EXPORT_RECORDS = Action("ExportRecords", "admin", "Gateway")
PURGE_RECORD = Action("PurgeRecord", "admin", "Gateway")
ACCEPT_CLOCK = Action("AcceptClock", "admin", "Gateway")
MANAGE_LOCKS = Action("ManageLocks", "admin", "Gateway")
RELOAD_KEYS = Action("ReloadKeys", "admin", "Gateway")
ISSUE_SIGN_IN_LINK = Action("IssueSignInLink", "admin", "Gateway")
INTROSPECT_TOKEN = Action("IntrospectToken", "admin", "Gateway")
CLEAR_TAINT = Action("ClearTaint", "admin", "Gateway")
READ_APPROVALS = Action("ReadApprovals", "admin", "Gateway")
DECIDE_APPROVAL = Action("DecideApproval", "admin", "Gateway")
APPROVE_TOOL = Action("ApproveTool", "admin", "Gateway")
OPEN_CONSOLE = Action("OpenConsole", "admin", "Gateway")
READ_METRICS = Action("ReadMetrics", "admin", "Gateway", own_scope="metrics")
READ_MEMORY = Action("ReadMemory", "admin", "Gateway")
IMPORT_MEMORY = Action("ImportMemory", "admin", "Gateway")
REVIEW_CURATION = Action("ReviewCuration", "admin", "Gateway")
PURGE_MEMORY = Action("PurgeMemory", "admin", "Gateway")
MANAGE_CORPUS = Action("ManageCorpus", "admin", "Gateway")
READ_WORK = Action("ReadWork", "admin", "Gateway")
APPROVE_WORK = Action("ApproveWork", "admin", "Gateway")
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


def schema_text(actions: Iterable[Action]) -> str:
    return _ENTITIES + "".join(
        f'\naction "{action.name}" in [{action.group}] appliesTo {{\n'
        f"  principal: [Client, User{', Anonymous' if action.open_to_anonymous else ''}], "
        f"resource: [{action.resource_type}], context: {'Delegation' * (action is ACT_ON_BEHALF)}Context\n}};\n"
        for action in actions
    )

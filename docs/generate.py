"""Rewrites the files that are made from the source: docs/reference.md and the starter policy's schema.

Run it with `make docs`. A test fails while they are out of date.
"""

import json
from pathlib import Path

import msgspec

from a2a_gateway.config.callers import ClientEntry, IssuerEntry, PreviousCredential, SignIn, UserEntry
from a2a_gateway.config.guard import Checks
from a2a_gateway.config.limits import Limits
from a2a_gateway.config.settings import (
    AuditSettings,
    LogSettings,
    OAuthSettings,
    OtelSettings,
    SearchSettings,
    Server,
    StoreSettings,
    Tls,
)
from a2a_gateway.config.trust import AgentEntry, CollectionEntry, HeaderLogin, MemoryEntry, OAuthLogin, ToolServerEntry
from a2a_gateway.errors import Reason
from a2a_gateway.gate.admin.operations import OPERATIONS
from a2a_gateway.gate.analysis.cases import Case
from a2a_gateway.gate.revision import ACTIONS
from a2a_gateway.policy.vocabulary import schema_text
from a2a_gateway.protocol.jsonrpc import http_status
from a2a_gateway.skills.catalog import SKILLS

ROOT = Path(__file__).parent.parent
SECTIONS = {
    "gateway.toml": {
        "server": Server,
        "tls": Tls,
        "oauth": OAuthSettings,
        "limits": Limits,
        "store": StoreSettings,
        "search": SearchSettings,
        "audit": AuditSettings,
        "log": LogSettings,
        "otel": OtelSettings,
    },
    "policy/trust.toml": {
        "guard": Checks,
        "clients.NAME": ClientEntry,
        "clients.NAME.previous": PreviousCredential,
        "users.NAME": UserEntry,
        "issuers.NAME": IssuerEntry,
        "issuers.NAME.sign_in": SignIn,
        "agents.NAME": AgentEntry,
        "agents.NAME.header": HeaderLogin,
        "agents.NAME.oauth": OAuthLogin,
        "tools.NAME": ToolServerEntry,
        'collections."PROJECT/NAME"': CollectionEntry,
        'memories."PROJECT/NAME"': MemoryEntry,
    },
}


def table(header, rows):
    return "\n".join("| " + " | ".join(map(str, row)) + " |" for row in [header, ["---"] * len(header), *rows])


def default_of(field):
    return "required" if field.is_required() else "" if field.default is None else f"`{json.dumps(field.default)}`"


def fields_of(struct):
    return ", ".join(
        f"`{field.encode_name}`{'' if field.required else '?'}" for field in msgspec.structs.fields(struct)
    )


def reference():
    blocks = ["# Reference", "Made from the source by `make docs`. For commands, see `a2a-gateway COMMAND --help`."]
    for file, sections in SECTIONS.items():
        blocks.append(f"## {file}")
        for name, model in sections.items():
            rows = [
                (f"`{field.alias or key}`", default_of(field), field.description)
                for key, field in model.model_fields.items()
            ]
            blocks += [f"### [{name}]", table(("Key", "Default", "Meaning"), rows)]
    skills = [
        (f"`{s.name}`", s.action.group, fields_of(s.input_type), fields_of(s.output_type), s.description)
        for s in SKILLS.values()
    ]
    admin = [
        (
            f"`{o.method} /admin/v1/{o.path}`",
            ", ".join(f"`{d.action.name}`" for d in o.demands),
            fields_of(o.arguments),
            o.summary,
        )
        for o in OPERATIONS.values()
    ]
    case = msgspec.json.schema(Case)["$defs"]["Case"]
    keys = [
        (f"`{name}`{'?' * (name not in case['required'])}", key["description"])
        for name, key in case["properties"].items()
    ]
    reasons = [
        (f"`{reason.name}`", reason.http_status, http_status(reason), reason.rpc_code, reason.meaning)
        for reason in Reason
    ]
    blocks += [
        "## Store skills",
        "A `?` marks an optional field.",
        table(("Skill", "Scope", "Input", "Result", "Does"), skills),
        "## Policy tests",
        "The keys of a `[tests.NAME]` table in `policy/tests/`. All but the last two are also a what-if's.",
        table(("Key", "Meaning"), keys),
        "## Admin API",
        "A GET takes its arguments from the query, and a POST from a JSON body.",
        table(("Request", "Cedar actions", "Arguments", "Does"), admin),
        "## Reasons",
        "The first status is that of HTTP+JSON and the admin API.",
        table(("Reason", "HTTP", "HTTP on JSON-RPC", "JSON-RPC code", "Meaning"), reasons),
    ]
    return "\n\n".join(blocks) + "\n"


def generated_files():
    return {ROOT / "docs/reference.md": reference(), ROOT / "policy/schema.cedarschema": schema_text(ACTIONS)}


if __name__ == "__main__":
    for path, text in generated_files().items():
        path.write_text(text)

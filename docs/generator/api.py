"""What programs send and are answered: the store's skills, the admin API and the reasons for a refusal."""

from collections.abc import Iterator

import msgspec

from a2a_gateway.admin.api import OPERATIONS
from a2a_gateway.errors import Reason
from a2a_gateway.protocol.jsonrpc_binding import http_status
from a2a_gateway.skills.catalog import SKILLS
from docs.generator.markdown import table


def _fields_of(struct: type[msgspec.Struct]) -> str:
    return ", ".join(
        f"`{field.encode_name}`{'' if field.required else '?'}" for field in msgspec.structs.fields(struct)
    )


def skills() -> Iterator[str]:
    rows = [
        (f"`{s.name}`", s.action.group, _fields_of(s.input_type), _fields_of(s.output_type), s.description)
        for s in SKILLS.values()
    ]
    yield "## Store skills"
    yield "A `?` marks an optional field."
    yield table(("Skill", "Scope", "Input", "Result", "Does"), rows)


def admin_api() -> Iterator[str]:
    rows = [
        (
            f"`{o.method} /admin/v1/{o.path}`",
            ", ".join(f"`{d.action.name}`" for d in o.access_requests),
            _fields_of(o.arguments),
            o.summary,
        )
        for o in OPERATIONS.values()
    ]
    yield "## Admin API"
    yield "A GET takes its arguments from the query, and a POST from a JSON body."
    yield table(("Request", "Cedar actions", "Arguments", "Does"), rows)


def reasons() -> Iterator[str]:
    rows = [(f"`{r.name}`", r.http_status, http_status(r), r.rpc_code, r.meaning) for r in Reason]
    yield "## Reasons"
    yield "The first status is that of HTTP+JSON and the admin API. MCP has [its own forms](mcp-endpoints.md#errors)."
    yield table(("Reason", "HTTP", "HTTP on JSON-RPC", "JSON-RPC code", "Meaning"), rows)

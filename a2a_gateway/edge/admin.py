"""The admin API, under /admin/v1."""

import re
from collections.abc import Callable

from starlette.datastructures import QueryParams

from a2a_gateway.edge.exchange import HttpExchange
from a2a_gateway.errors import Reason, Refusal
from a2a_gateway.gate.admin import Admin
from a2a_gateway.gate.call import Call
from a2a_gateway.gate.revision import Revision
from a2a_gateway.identity.principal import Principal

MAX_AUDIT_RECORDS = 10_000


def _count(query: QueryParams) -> int:
    text = query.get("limit", "20")
    if not re.fullmatch("[1-9][0-9]{0,5}", text) or int(text) > MAX_AUDIT_RECORDS:
        raise Refusal(Reason.INVALID_PARAMS, f"limit must be a number from 1 to {MAX_AUDIT_RECORDS}.")
    return int(text)


OPERATIONS: dict[str, tuple[str, Callable[[Admin, Principal, QueryParams], Call]]] = {
    "status": ("GET", lambda admin, principal, query: admin.status()),
    "agents": ("GET", lambda admin, principal, query: admin.agents()),
    "policy/apply": ("POST", lambda admin, principal, query: admin.apply_policy(principal)),
    "audit": ("GET", lambda admin, principal, query: admin.audit_tail(_count(query))),
}


class AdminExchange(HttpExchange):
    def parse(self, principal: Principal, revision: Revision) -> Call:
        path = self.request.path_params["path"]
        if path not in OPERATIONS:
            return super().parse(principal, revision)
        method, make_call = OPERATIONS[path]
        self.require_method(method)
        return make_call(self.services.admin, principal, self.request.query_params)

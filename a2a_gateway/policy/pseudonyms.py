"""Cedar is told one pseudonym for all callers that no rule names, so that those who are alike share their decisions.

Cedar can only compare an entity's id with other ids. Replacing an id that no rule has with another such id therefore
changes no decision. `context.client` is a string, which a rule can take apart, so it stays if any rule reads it.
"""

import secrets
from collections.abc import Collection, Mapping
from typing import Any

from a2a_gateway._lib.strict_json import objects_in
from a2a_gateway.config.app_ids import registration_of
from a2a_gateway.policy.name_folding import fold_name
from a2a_gateway.policy.rule_selection import may_read
from a2a_gateway.policy.vocabulary import AuthContext, CedarEntity, PolicyQuery


class Pseudonymizer:
    """The pseudonymizer takes the caller's name out of a query, where one policy's rules cannot depend on it."""

    def __init__(self, rules: Collection[Mapping[str, Any]]) -> None:
        """`rules` are in Cedar's JSON form."""
        self._pseudonym = secrets.token_hex(16)
        # The names are folded, because a forbid also applies to every other spelling.
        entities = (node for rule in rules for node in objects_in(rule) if isinstance(node.get("id"), str))
        self._named = {(str(node.get("type")), fold_name(node["id"])) for node in entities}
        self._reads_client = any(may_read(rule["conditions"], "client") for rule in rules)

    def apply_to(self, query: PolicyQuery) -> PolicyQuery:
        """Return a query that has the same decision: either this one, or one without the principal's id."""
        principal, auth = query.principal, query.auth_context
        # A subject may be the principal itself, and a decision about a URI folds names in a way of its own.
        if auth.subject or query.access_request.resource.type == "Resource":
            return query
        if (principal.type, fold_name(principal.id)) in self._named:
            return query
        if not self._reads_client and registration_of(auth.client) == "admin":
            auth = AuthContext(auth.auth_method, auth.proof, self._pseudonym, auth.delegation_depth)
        unnamed = CedarEntity(principal.type, self._pseudonym, principal.attributes, principal.parents)
        return PolicyQuery(unnamed, query.access_request, auth, query.request_context)

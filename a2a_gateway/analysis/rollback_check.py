"""What a rollback would trust again that has been taken away since."""

import time
from collections.abc import Iterator

from a2a_gateway.config.keyring import ADMIN_CLIENT
from a2a_gateway.config.trust_callers import CREDENTIAL_KEYS, ClientEntry, UserEntry
from a2a_gateway.errors import GatewayError
from a2a_gateway.policy.outline import RuleOutline
from a2a_gateway.revision.revision import Revision

_ALLOWANCES = {
    "clients": ("webhooks", "webhook_networks", "redirect_uris"),
    "issuers": ("webhooks", "webhook_networks", "default_scopes", "omits_empty_groups"),
    "tools": ("allow", "allow_read", "pass_env", "asks", "shared"),
    "memories": ("shared_with",),
}
"""By table of trust.toml, the lists and switches that permit something."""


def check_rollback(now: Revision, target: Revision, *, revive: bool) -> None:
    keys_now, keys_then = (
        client.entry.public_keys if (client := each.clients.get(ADMIN_CLIENT)) else None for each in (now, target)
    )
    if keys_now != keys_then:
        raise GatewayError("nothing was changed: the admin's key has been replaced since. Use --rules-only")
    revived = {words for words, _ in set(_trusted_by(target)) - set(_trusted_by(now))}
    revived |= {
        f"a revoked key of the agent {name}"
        for name, agent in target.agents.items()
        if name in now.agents and set(now.agents[name].entry.revoked_keys) - set(agent.entry.revoked_keys)
    }
    permits = set(_rights_revived(now, target))
    if (revived or permits) and not revive:
        listed = "".join(f"\n  - {each}" for each in sorted(revived | permits))
        otherwise = "Undo the other change in the files" if permits else "Use --rules-only to leave those as they are"
        raise GatewayError(
            f"nothing was changed: that revision trusts what the one in force no longer does:{listed}\n"
            f"{otherwise}, or use --revive to bring these back."
        )


def _rights_revived(now: Revision, target: Revision) -> Iterator[str]:
    going = _rules_only_in(now, target)
    for rule in _rules_only_in(target, now):
        if rule.effect == "permit":
            yield f"the permit {rule.name} ({rule.rule.place})"
            continue
        for current in (each for each in going if each.effect == "forbid"):
            # A rule without an @id is named by its line, which may have moved.
            is_same = current.name == rule.name or (current.rule.file, current.anchors) == (
                rule.rule.file,
                rule.anchors,
            )
            if is_same and rule.names(giving=True) - current.names(giving=True):
                yield f"an exemption from the forbid {rule.name} ({rule.rule.place})"


def _rules_only_in(one: Revision, other: Revision) -> list[RuleOutline]:
    meanings = {each.meaning for each in other.policy.outlines.values()}
    return [each for each in one.policy.outlines.values() if each.meaning not in meanings]


def _allowances_in(revision: Revision) -> Iterator[tuple[str, str]]:
    for table, keys in _ALLOWANCES.items():
        for name, entry in getattr(revision.trust, table).items():
            for key in keys:
                value = getattr(entry, key)
                given = value if isinstance(value, list) else ["true"] * value
                yield from ((f"{key} in [{table}.{name}]", each) for each in given)
    for name, server in revision.trust.tools.items():
        if not server.sandbox:
            yield f"sandbox = false in [tools.{name}]", ""


def _trusted_by(revision: Revision) -> Iterator[tuple[str, str]]:
    """Each thing that may have been taken away for a reason: words for it, and what tells it from others."""
    yield from _allowances_in(revision)
    callers: dict[str, ClientEntry | UserEntry] = {f"client {n}": each.entry for n, each in revision.clients.items()}
    for name, entry in (callers | {f"user {name}": entry for name, entry in revision.users.items()}).items():
        yield from (
            (f"a group or scope of the {name}", each) for each in (*entry.groups, *(f" {s}" for s in entry.scopes))
        )
    for name, issuer in revision.issuers.items():
        mapped = (*issuer.entry.groups.items(), *issuer.entry.projects.items(), *issuer.entry.scopes)
        yield from ((f"a mapping or scope of the issuer {name}", str(each)) for each in mapped)
    for name, client in revision.clients.items():
        yield f"the client {name}, or its credential", client.entry.model_dump_json(include={"uid", *CREDENTIAL_KEYS})
        if (previous := client.entry.previous) and previous.until.timestamp() > time.time():
            yield f"the client {name}, or its credential", previous.model_dump_json()
        for key in client.card.keys if client.card else ():
            yield f"a signer of the client {name}", key.thumbprint
    for name, agent in revision.agents.items():
        yield from ((f"the client of the agent {name}", each) for each in filter(None, [agent.entry.client]))
    for name, user in revision.users.items():
        yield f"the user {name}", user.uid
    for name, issuer in revision.issuers.items():
        for each in (
            issuer.entry.model_dump_json(include={"uid", "url", "keys_url"}),
            *(k.thumbprint for k in issuer.keys),
        ):
            yield f"the issuer {name}, or its key", each
    for name, agent in revision.agents.items():
        source = agent.entry.model_dump_json(include={"uid", "url", "call_url", "keys_url", "vouched_digest"})
        for each in (source, *(key.thumbprint for key in agent.keys)):
            yield f"the agent {name}, or its signer", each
    for name, server in revision.tool_servers.items():
        yield f"the tool server {name}", server.entry.model_dump_json(include={"uid", "url", "command", "sha256"})

"""One revision of declared state: trust.toml, the rules and the signers' keys, checked as a whole."""

import hashlib
import time
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import msgspec

from a2a_gateway.config.home import TRUSTED_KEYS, PolicyFiles
from a2a_gateway.config.toml_file import parse_toml, problem_at
from a2a_gateway.config.trust import TRUST_FILE, Trust
from a2a_gateway.errors import ConfigError, Problem, Reason, Refusal
from a2a_gateway.identity.clients import Client
from a2a_gateway.identity.principal import Principal
from a2a_gateway.jose.keys import KeyFormatError, PublicKey, holds_private_key, load_public_keys
from a2a_gateway.policy.engine import Policy, Verdict
from a2a_gateway.policy.vocabulary import APPLY_POLICY, BUILT_IN_ACTIONS, GATEWAY, Demand
from a2a_gateway.skills.catalog import SKILLS
from a2a_gateway.skills.schemas import Schemas, compile_schema
from a2a_gateway.text import nearest, printable
from a2a_gateway.upstream.admission import Agent

ACTIONS = (*BUILT_IN_ACTIONS, *(skill.action for skill in SKILLS.values()))


@dataclass(frozen=True)
class Revision:
    id: str
    files: PolicyFiles
    clients: Mapping[str, Client]
    agents: Mapping[str, Agent]
    schemas: Schemas
    policy: Policy

    @cached_property
    def clients_by_uid(self) -> Mapping[str, Client]:
        return {client.entry.uid: client for client in self.clients.values()}

    @cached_property
    def agents_by_uid(self) -> Mapping[str, Agent]:
        return {agent.entry.uid: agent for agent in self.agents.values()}

    def decide(self, principal: Principal, demand: Demand) -> Verdict | None:
        """None if the principal lacks the scope, in which case policy is not asked."""
        if demand.action.group not in principal.scopes:
            return None
        return self.policy.decide(principal.entity, demand, auth_method=principal.auth_method, now=time.time())

    def permits(self, principal: Principal, demand: Demand) -> bool:
        verdict = self.decide(principal, demand)
        return verdict is not None and verdict.allowed

    def require_an_admin(self, now: float) -> None:
        """Raise ConfigError if nobody could apply the next revision."""
        for client in self.clients.values():
            if "admin" not in client.entry.scopes:
                continue
            admin = client.as_principal(["admin"], client.auth_methods[0])
            demand = Demand(APPLY_POLICY, GATEWAY)
            if self.policy.decide(admin.entity, demand, auth_method=admin.auth_method, now=now).allowed:
                return
        fix = 'keep a client with the scope "admin" that a rule permits ApplyPolicy on the Gateway'
        raise ConfigError(Problem("policy", "this revision would shut out the last admin", fix=fix))


def refusal_of(demand: Demand, verdict: Verdict | None) -> Refusal:
    scope, what = demand.action.group, f"{demand.action.name} on {demand.resource}"
    if verdict is None:
        return Refusal(Reason.INSUFFICIENT_SCOPE, f'{what} needs the scope "{scope}".', metadata={"scope": scope})
    cause = "a rule failed" if verdict.failed else "forbidden" if verdict.rules else "no rule permits it"
    return Refusal(Reason.POLICY_DENIED, f"Policy does not permit {what}.", cause=cause)


def revision_id(files: PolicyFiles) -> str:
    return hashlib.sha256(msgspec.json.encode(files, order="sorted")).hexdigest()[:16]


def build_revision(files: PolicyFiles) -> Revision:
    """Raises ConfigError with every mistake that can be found in one pass."""
    problems: list[Problem] = []
    try:
        trust = parse_toml(TRUST_FILE, files[TRUST_FILE], Trust)
    except ConfigError as error:
        trust = Trust()
        problems += error.problems
    clients, agents = _clients(trust, files, problems), _agents(trust, files, problems)
    schemas = _schemas(trust, files, problems)
    try:
        policy = Policy({name: text for name, text in files.items() if _is_rules(name)}, ACTIONS)
    except ConfigError as error:
        raise ConfigError(*problems, *error.problems) from None
    if problems:
        raise ConfigError(*problems)
    return Revision(revision_id(files), files, clients, agents, schemas, policy)


def _is_rules(name: str) -> bool:
    return name != TRUST_FILE and not name.startswith(TRUSTED_KEYS)


def _clients(trust: Trust, files: PolicyFiles, problems: list[Problem]) -> dict[str, Client]:
    clients = {}
    for name, entry in trust.clients.items():
        try:
            keys = _only_public(msgspec.json.encode(entry.public_keys).decode()) if entry.public_keys else ()
        except KeyFormatError as error:
            key, fix = ("clients", name, "public_keys"), "let `client add --key FILE` write it"
            problems.append(problem_at(TRUST_FILE, files[TRUST_FILE], key, str(error), fix))
        else:
            clients[name] = Client(name, entry, keys)
    return clients


def _agents(trust: Trust, files: PolicyFiles, problems: list[Problem]) -> dict[str, Agent]:
    signers = {
        name.removeprefix(f"{TRUSTED_KEYS}/"): text for name, text in files.items() if name.startswith(TRUSTED_KEYS)
    }
    # Also the files that no agent names: every file of a revision is copied into the store.
    private = {name for name, text in signers.items() if holds_private_key(text)}
    for name in sorted(private):
        fix = "move it out of this folder, which is meant for git, and keep only the public key here"
        problems.append(Problem(f"{TRUSTED_KEYS}/{name}", "it holds a private key", fix=fix))
    agents = {}
    for name, entry in trust.agents.items():
        if entry.keys is None:
            agents[name] = Agent(name, entry)
        elif entry.keys not in signers:
            match = nearest(entry.keys, signers)
            fix = f'did you mean "{match}"?' if match else "put the signer's public keys there"
            message = f"there is no such file in {TRUSTED_KEYS}/"
            problems.append(problem_at(TRUST_FILE, files[TRUST_FILE], ("agents", name, "keys"), message, fix))
        elif entry.keys not in private:
            try:
                agents[name] = Agent(name, entry, tuple(load_public_keys(signers[entry.keys])))
            except KeyFormatError as error:
                fix = "save the signer's public keys as JWKS, JWK or PEM"
                problems.append(Problem(f"{TRUSTED_KEYS}/{entry.keys}", str(error), fix=fix))
    return agents


def _schemas(trust: Trust, files: PolicyFiles, problems: list[Problem]) -> Schemas:
    validators = {}
    for name, entry in trust.collections.items():
        try:
            validators[name] = compile_schema(entry.json_schema)
        except ValueError as error:
            message = "not a usable JSON Schema: " + printable(str(error).partition("\n")[0][:200])
            fix = "correct it; a $ref must point inside the schema, and a pattern cannot look around or refer back"
            problems.append(problem_at(TRUST_FILE, files[TRUST_FILE], ("collections", name, "schema"), message, fix))
    return Schemas(validators)


def _only_public(text: str) -> tuple[PublicKey, ...]:
    if holds_private_key(text):
        raise KeyFormatError("it holds a private key")
    return tuple(load_public_keys(text))

"""Policies with many rules, in the shapes that large ones have. Each gives a rule for a number."""

from tests.harness.paper import HASH

GROUPS, AGENTS = 50, 50


def group_and_agent(n):
    scope = f'principal in Group::"g{n % GROUPS}", action, resource == Agent::"a{(n + n // GROUPS) % AGENTS}"'
    return f"permit ({scope});"


def client_and_collection(n):
    return f'permit (principal == Client::"c{n}", action, resource == Collection::"default/k{n}");'


def client_and_tool(n):
    return f'permit (principal == Client::"c{n}", action == Action::"CallTool", resource == Tool::"crm.t{n}");'


def group_and_pattern(n):
    scope = f'principal in Group::"g{n % GROUPS}", action, resource is Collection'
    return f'permit ({scope}) when {{ resource.name like "team{n}-*" }};'


def all_in_the_condition(n):
    condition = f'principal == Client::"c{n}" && resource == Agent::"a{n % AGENTS}"'
    return f"permit (principal, action, resource) when {{ {condition} }};"


def forbidden_tool(n):
    return f'forbid (principal, action, resource == Tool::"crm.t{n}") unless {{ principal in Group::"g{n % GROUPS}" }};'


def mixed(n):
    return (group_and_agent, client_and_collection, client_and_tool, group_and_pattern, forbidden_tool)[n % 5](n)


def rules_of(shape, count):
    return "".join(f'@id("r{n}") {shape(n)}\n' for n in range(count))


def entries_for(clients):
    """Tables for trust.toml. Nothing listens at the URLs."""
    entries = [f'[clients.c{n}]\ngroups = ["g{n % GROUPS}"]\nsecret_hash = "{HASH}"' for n in range(clients)]
    entries += [f'[agents.a{n}]\nurl = "http://127.0.0.1:1/"\nvouched_digest = "{HASH}"' for n in range(AGENTS)]
    return "".join(f'\n{entry}\nuid = "f{number:031x}"\n' for number, entry in enumerate(entries))

"""A policy that exists only as files, for the tools that work offline."""

from a2a_gateway.revision.build import build_revision

HASH = "sha256:" + "0" * 64
ENTRIES = {
    "clients.admin": 'groups = ["admins"]\nscopes = ["admin"]',
    "clients.ann": 'groups = ["sales"]',
    "clients.bea": 'groups = ["sales"]',
    "clients.cal": 'groups = ["sales", "leads"]\nproject = "emea"',
    "clients.relay": 'scopes = ["read", "write"]',
    "clients.viewer": 'groups = ["sales"]\nscopes = ["read"]',
    "users.dee": 'groups = ["leads"]',
    "issuers.corp": 'url = "https://corp.example"\naudience = "gateway"\n'
    'groups = { Sales = "sales", Vetted = "vetted" }',
    "agents.pricing": "",
    "agents.bank": "sensitive = true",
    "agents.planner": 'client = "relay"',
    "tools.crm": 'url = "https://crm.example"\nsensitive = ["update"]',
}
_NEEDED = {"clients": f'secret_hash = "{HASH}"', "agents": f'url = "https://a.example"\nvouched_digest = "{HASH}"'}
TRUST = "\n".join(
    f'[{table}]\nuid = "{number:032x}"\n{_NEEDED.get(table.partition(".")[0], "")}\n{rest}\n'
    for number, (table, rest) in enumerate(ENTRIES.items())
)
BASE = """@id("admins") permit (principal in Group::"admins", action in Action::"admin", resource);
@id("taint") forbid (principal, action, resource)
when { context.tainted && resource has sensitive && resource.sensitive } unless { context.approved };
"""


def files_with(rules="", tests=None, trust=TRUST):
    files = {"policy/trust.toml": trust, "policy/base.cedar": BASE, "policy/rules.cedar": rules}
    return files | ({"policy/tests/cases.toml": tests} if tests else {})


def revision_with(*arguments, **options):
    return build_revision(files_with(*arguments, **options))


def checkout(folder, *arguments, **options):
    """As in git: no settings, no private key and no store."""
    for name, text in files_with(*arguments, **options).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder

"""A tool server's declared arguments and the rules on them, as files for the tools that work offline."""

from tests.harness.paper import TRUST, revision_with

DECLARATIONS = """
[tools.crm.arguments]
read = { path = "path" }
refund = { amount = { kind = "integer", audit = true } }
fetch = { url = "url_host" }
edit = { "edits.filePath" = "path", dry = { kind = "boolean", optional = true } }
note = { project = "string" }

[tools.crm.arguments.send]
to = { kind = "mail_domain", as = "recipient" }
cc = { kind = "mail_domain", as = "recipient", optional = true }
"""


def on(tool, condition="", effect="permit", who='principal in Group::"sales"'):
    """A rule on one tool of crm, or on all of them. In the condition, `$` stands for `context.arguments`."""
    scope = f'resource == Tool::"crm.{tool}"' if tool else 'resource in ToolServer::"crm"'
    when = f" when {{ {condition.replace('$', 'context.arguments')} }}" if condition else ""
    return f'{effect} ({who}, action == Action::"CallTool", {scope}){when};\n'


def declaring(rules, declarations=DECLARATIONS, tests=None):
    return revision_with(rules, tests, TRUST + declarations)

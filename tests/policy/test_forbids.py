"""A forbid or a `sensitive` mark that is applied holds, and one that could not is refused."""

import pytest

from a2a_gateway.analysis.permissions import who_can
from a2a_gateway.analysis.what_if import answer
from a2a_gateway.analysis.what_if_question import Question
from a2a_gateway.revision.build import build_revision
from tests.harness.gateway import cli, reason_of, result_of
from tests.harness.paper import TRUST, checkout, revision_with
from tests.harness.tools import call_tool

ALL = "permit (principal, action, resource);\n"
FORBID = "forbid (principal, action, resource is Lease);\n"


def forbid(condition):
    return f'@id("No") forbid (principal, action, resource) when {{ {condition} }};\n'


def ask(revision, words, **facts):
    principal, action, resource = words.split(" ", 2)
    return answer(revision, Question(principal=principal, action=action, resource=resource, **facts))


def check(folder):
    return cli("-C", folder, "policy", "check")


@pytest.mark.parametrize(
    ("condition", "refused", "allowed"),
    [
        ('principal in Group::"Sales"', "ann GetTask pricing", "dee GetTask pricing"),
        ('principal in Group::"\\u{ff53}ales\\u{200b}"', "ann GetTask pricing", "dee GetTask pricing"),
        ('principal == Client::" ANN"', "ann GetTask pricing", "bea GetTask pricing"),
        ('principal == User::"corp/ada@x.example"', "corp/Ada@X.example GetTask pricing", "corp/bo GetTask pricing"),
        ('resource == Agent::"Pricing\u00a0"', "ann GetTask pricing", "ann GetTask bank"),
        ('resource == Tool::"crm.pay "', "ann CallTool crm.pay", "ann CallTool crm.pays"),
        ('resource == Tool::"crm.Pay"', "ann CallTool crm.pay", "ann CallTool crm.pays"),
        ('resource == Tool::"crm.pay"', "ann CallTool crm.Pay", "ann CallTool crm.pays"),
        ('resource in ToolServer::"CRM"', "ann CallTool crm.pay", "ann GetTask pricing"),
        ('resource is Tool && resource.name like "Delete*"', "ann CallTool crm.delete_all", "ann CallTool crm.add"),
        ('resource == Collection::"Default/cafe\u0301"', "ann records.get caf\u00e9", "ann records.get cafe"),
        ('resource is Memory && resource.name == "pay roll"', "ann memory.get Payroll", "ann memory.get pay"),
        ('resource is Lease && resource.name like "A\\**"', "ann leases.renew a*b", "ann leases.renew ab"),
        ('resource is Lease && resource.name like "* *"', "ann leases.renew a b", "ann leases.renew ab"),
        ('principal is Client && principal.project == "EMEA"', "cal GetTask pricing", "ann GetTask pricing"),
        ('context.client == "Ann"', "ann GetTask pricing", "bea GetTask pricing"),
        ('context.proof == "Bearer" && action == Action::"GetTask"', "ann GetTask bank", "ann ListTasks bank"),
        (
            'principal == Client::"Ann" && context.time > datetime("2001-01-01T00:00:00Z")',
            "ann GetTask bank",
            "bea GetTask bank",
        ),
        (
            'resource is Lease && !(resource.name like "Open *")',
            "ann leases.renew open a",
            "ann leases.renew Open a",
        ),
    ],
)
def test_a_forbid_or_an_exception_holds_whatever_the_case_spaces_or_unicode_form(tmp_path, condition, refused, allowed):
    revision = revision_with(ALL + forbid(condition))
    assert check(checkout(tmp_path, ALL + forbid(condition))).code == 0
    denial = ask(revision, refused)
    assert (denial.outcome, [rule.name for rule in denial.rules]) == ("deny", ["No"])
    assert ask(revision, allowed).outcome == "allow"
    exception = f"permit (principal, action, resource) unless {{ {condition} }};"
    assert [ask(revision_with(exception), each).outcome for each in (refused, allowed)] == ["deny", "allow"]
    assert ask(revision_with(exception + ALL), refused).outcome == "allow"


def test_a_permit_matches_only_its_own_spelling():
    for name, outcome in (("Sales", "deny"), ("sales", "allow")):
        revision = revision_with(f'permit (principal in Group::"{name}", action, resource);')
        assert ask(revision, "ann GetTask pricing").outcome == outcome


def test_who_can_leaves_out_those_whom_a_forbid_names_in_another_spelling():
    rules = 'forbid (principal in Group::"Leads", action, resource == Agent::"Pricing");'
    rows = who_can(revision_with(ALL + rules + forbid('principal == Client::"ANN"')), "pricing", "GetTask").access
    listed = {row.principal.split('"')[1] for row in rows}
    assert listed == {"bea", "relay", "viewer", "corp/*"}


@pytest.mark.parametrize(
    ("wrong", "said", "right"),
    [
        ('resource == Tool::"pay"', "SERVER.TOOL", 'resource == Tool::"crm.pay"'),
        ('resource == Tool::"crm.*"', "`like`", 'resource in ToolServer::"crm"'),
        ('resource == Collection::"payees"', "PROJECT/NAME", 'resource == Collection::"default/payees"'),
        ('resource == Collection::"*/payees"', "PROJECT/NAME", 'resource == Collection::"emea/payees"'),
        ('resource == Memory::"defualt/main"', '"default"', 'resource == Memory::"closed/main"'),
        ('principal == User::"dee"', "local/NAME", 'principal == User::"local/dee"'),
        ('principal in Group::"s\u0430les"', "ASCII", 'principal in Group::"since-removed"'),
        ('context.proof == "mlts"', "mtls", 'context.proof == "mtls"'),
        ('context.findings.contains("secret")', "secrets", 'context.findings.contains("secrets")'),
        ('context.tainted_by.contains("tool:crm")', "tools:NAME", 'context.tainted_by.contains("tools:crm")'),
    ],
)
def test_a_forbid_with_a_name_that_nothing_can_have_is_refused(tmp_path, wrong, said, right):
    refused = check(checkout(tmp_path, "\n" + forbid(wrong)))
    assert (refused.code, "policy/rules.cedar:2" in refused.err, said in refused.err) == (78, True, True), refused.err
    assert check(checkout(tmp_path, forbid(right))).code == 0
    permits = (f"permit (principal, action, resource) {kind} {{ {wrong} }};" for kind in ("unless", "when"))
    assert [check(checkout(tmp_path, each)).code for each in permits] == [78, 0]


@pytest.mark.parametrize(
    ("name", "encoding", "code"),
    [
        ("teams/deny.cedar", "utf-8", 78),
        ("tests/deny.cedar", "utf-8", 78),
        ("deny.cedar.txt", "utf-16", 78),
        ("deny.cedar.md", "utf-8", 78),
        ("deny.cedar ", "utf-8", 78),
        ("deny.ceder", "utf-8-sig", 78),
        ("deny", "utf-8", 78),
        ("deny.CEDAR", "utf-8", 0),
        ("deny.cedar~", "utf-8", 0),
        ("deny.cedar.bak", "utf-8", 0),
        ("#deny.cedar#", "utf-8", 0),
        (".deny.cedar.swp", "utf-8", 0),
        (".before-rollback-1/policy/deny.cedar", "utf-8", 0),
        ("README.md", "utf-8", 0),
    ],
)
def test_a_forbid_in_a_file_that_is_not_read_is_refused_unless_that_is_a_backup(tmp_path, name, encoding, code):
    (path := checkout(tmp_path) / "policy" / name).parent.mkdir(parents=True, exist_ok=True)
    path.write_text("// why\n" + FORBID, encoding)
    checked = check(tmp_path)
    assert (checked.code, f"policy/{name}:2: its forbid would not hold" in checked.err) == (code, bool(code))
    path.write_text("// " + FORBID + ALL)
    assert check(tmp_path).code == 0


def test_a_linked_folder_is_looked_into_once(tmp_path):
    (checkout(tmp_path) / "shared").mkdir()
    (tmp_path / "policy/teams").symlink_to(tmp_path / "shared")
    (tmp_path / "shared/back").symlink_to(tmp_path / "policy")
    assert check(tmp_path).code == 0
    (tmp_path / "shared/deny.cedar").write_text(FORBID)
    assert "policy/teams/deny.cedar:1" in check(tmp_path).err


@pytest.mark.parametrize(
    ("table", "said"),
    [
        ('collections."defualt/payees"', 'did you mean "default"'),
        ('collections."EMEA/payees"', 'did you mean "emea"'),
        ('memories."emae/main"', 'did you mean "emea"'),
        ('collections."default/pay*"', "no pattern"),
    ],
)
def test_an_entry_for_a_misspelt_place_is_refused(tmp_path, table, said):
    refused = check(checkout(tmp_path, trust=f"{TRUST}\n[{table}]\nsensitive = true"))
    assert (refused.code, said in refused.err) == (78, True), refused.err


def test_an_entry_may_name_a_project_that_is_declared_or_like_no_other(tmp_path):
    entries = '[projects.emae]\n[memories."emae/main"]\n[collections."closed/a"]\n[collections."emea2/a"]'
    checked = check(checkout(tmp_path, trust=f"{TRUST}\n{entries}"))
    assert (checked.code, checked.err.count("no caller is in the project")) == (0, 2)


@pytest.mark.parametrize(
    "call", ["ann SendMessage bank", "ann CallTool crm.update", "ann records.put payees", "ann memory.note main"]
)
@pytest.mark.parametrize(
    "own", ["", '@id("tainted-callers-need-approval") forbid (principal, action, resource is Lease);']
)
def test_sensitive_holds_whatever_the_rules(call, own):
    marks = '[collections."default/Payees"]\nsensitive = true\n[memories."*/main"]\nsensitive = true'
    revision = build_revision({"policy/trust.toml": TRUST + marks, "policy/all.cedar": ALL + own})
    held = ask(revision, call, tainted_by=("agent:pricing",))
    assert (held.outcome, [rule.file for rule in held.rules]) == ("approval", ["built-in"])
    assert ask(revision, call).outcome == "allow"
    assert ask(revision, "ann SendMessage pricing", tainted_by=("agent:pricing",)).outcome == "allow"
    rows = who_can(revision, "bank", "SendMessage").access
    assert {(*row.when, row.outcome) for row in rows} == {("allow",), ("tainted", "approval")}


def test_a_homes_own_copy_of_the_rule_on_taint_is_the_only_one():
    held = ask(revision_with(ALL), "ann SendMessage bank", tainted_by=("agent:pricing",))
    assert (held.outcome, [rule.file for rule in held.rules]) == ("approval", ["policy/base.cedar"])


def test_the_gate_holds_a_tainted_caller_under_a_permit_of_all_and_keeps_a_forbid_in_another_case(firm):
    gateway = firm.gateway
    gateway.apply_rules(ALL + 'forbid (principal, action, resource == Tool::"crm.Update");')
    tainted = firm.tainted()
    assert reason_of(tainted.send("bank")) == "APPROVAL_REQUIRED"
    result_of(firm.sales.send("bank"))
    assert "POLICY_DENIED" in call_tool(firm.sales, "crm.update").text
    assert "POLICY_DENIED" not in call_tool(firm.sales, "crm.lookup").text
    (gateway.home / "policy/deny.cedar.txt").write_text(FORBID)
    refused = gateway.cli("policy", "apply")
    assert (refused.code, "would not hold" in refused.err) == (78, True)

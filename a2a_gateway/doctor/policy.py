"""Whether the policy files make a revision, and the one in force."""

from collections.abc import Iterator

from a2a_gateway.analysis.grant_rules import unlimited_grants
from a2a_gateway.analysis.misspellings import require_valid_names
from a2a_gateway.analysis.policy_tests import require_passing_tests
from a2a_gateway.config.lint import lint_policy_files
from a2a_gateway.doctor.context import DoctorContext
from a2a_gateway.doctor.findings import DoctorFinding, mistakes, ok, skipped, warning
from a2a_gateway.errors import ConfigError
from a2a_gateway.revision.build import build_revision


def files(patient: DoctorContext) -> Iterator[DoctorFinding]:
    try:
        revision = build_revision(patient.home.read_policy_files())
        revision.require_an_admin()
        require_valid_names(revision)
        require_passing_tests(revision)
    except ConfigError as error:
        yield from mistakes(error)
    else:
        yield ok("files", f"they build revision {revision.id}; rules: {len(revision.policy.rules)}")
        yield from (
            warning(each.file, each.message, each.fix or "") for each in lint_policy_files(patient.home, revision.files)
        )
        for outline, grant, what in unlimited_grants(revision):
            who = f"{grant.holder.type.lower()}:{grant.holder.id}"
            found = f"the grant of {what} to {who} also gives {', '.join(grant.exceptions)}"
            fix = "grant it again, which leaves those out; then grant each by its name to those who decide"
            yield warning(outline.rule.place, found, fix, patient.command("grant", who, what))


def in_force(patient: DoctorContext) -> Iterator[DoctorFinding]:
    if patient.status is None:
        yield skipped("in force", "only a running gateway can say which revision is")
        return
    policy = patient.status["policy"]
    if policy["files_in_force"]:
        yield ok("in force", f"revision {policy['revision']}, which is that of the files")
    else:
        found = f"revision {policy['revision']}, which is not that of the files"
        yield warning("in force", found, "apply them, once they are as you want", patient.command("policy", "apply"))

"""This module defines what a check is, its severity and level, and the areas and tenets by which reports group it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal, get_args

Severity = Literal["critical", "high", "medium", "low"]
SEVERITIES: tuple[Severity, ...] = get_args(Severity)
"""The severities, worst first. The manual defines them."""
Level = Literal["must", "should", "advice"]
LEVELS: tuple[Level, ...] = get_args(Level)
"""The requirement levels, strongest first: a spec requires it, a spec recommends it, or only this suite does."""

AREAS = {
    "NET": "Transport",
    "DSC": "Discovery",
    "TOK": "Access tokens",
    "CLI": "Token endpoint",
    "COD": "Registration and browser flow",
    "ENR": "Enrollment",
    "POP": "Proof of possession",
    "DLG": "Delegation and upstream credentials",
    "CRD": "Agent Cards",
    "AZN": "Authorization",
    "EGR": "Outbound requests and push",
    "CNT": "Untrusted content",
    "MCP": "MCP",
    "ARG": "Rules on arguments",
    "ACC": "People's accounts at tool servers",
    "LIM": "Limits",
    "AUD": "Audit and durability",
    "MEM": "Shared memory",
    "REC": "Records and leases",
    "WRK": "Work items and runs",
    "ADM": "Console and admin API",
    "GRP": "gRPC",
    "PRO": "Protocol",
}
# The tenets of zero trust in NIST SP 800-207 §2.1, shortened.
TENETS = {
    1: "Every data source and service is a resource",
    2: "All communication is secured, wherever it comes from",
    3: "Access is granted one session at a time",
    4: "Access follows dynamic policy",
    5: "The integrity of every asset is monitored",
    6: "Authentication and authorization are enforced before each access",
    7: "What happens is recorded, and used to improve security",
}


@dataclass(frozen=True)
class Check:
    """A check is one required behaviour, with the text that reports show and the function that tests it."""

    id: str
    title: str
    clause: str
    tenets: tuple[int, ...]
    needs: tuple[str, ...]
    profile: str
    mend: str
    body: Callable[..., Any] = field(repr=False, compare=False)
    severity: Severity = "low"
    level: Level = "advice"
    gain: str = ""
    """What an attacker gains if the check fails, in one sentence."""
    status_level: Level = "advice"
    """The level of a refusal that has the wrong status."""
    waits_for: str = ""
    """The stated time that the check waits out, if any. Its function is then a generator of pauses."""
    shared_id: str = ""
    shared_title: str = ""
    """The checks that test one behaviour on different bindings share these, and their failures are one finding."""

    @property
    def area(self) -> str:
        return AREAS[self.id[:3]]

    @property
    def rank(self) -> tuple[int, str]:
        """The sort key: checks run by area, and then by id."""
        return list(AREAS).index(self.id[:3]), self.id

    def as_json(self) -> dict[str, Any]:
        names = ("id", "area", "title", "profile", "needs", "clause", "tenets", "mend", "severity", "level", "gain")
        return {name: getattr(self, name) for name in names}

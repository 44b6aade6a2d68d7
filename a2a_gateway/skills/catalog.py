"""The store agent: its skills, its card, and how a message names a skill."""

import json
from typing import Any

from a2a_gateway import __version__
from a2a_gateway._lib.text import did_you_mean, quoted
from a2a_gateway.config.limits import Limits
from a2a_gateway.errors import Reason, Refusal
from a2a_gateway.protocol.decode import MalformedMessage, decode
from a2a_gateway.protocol.model import Message
from a2a_gateway.skills import leases, record_reads, record_writes, tool_search
from a2a_gateway.skills.memory import brief, curation, notes, reads, search, status, writes
from a2a_gateway.skills.skill import Skill, SkillInput
from a2a_gateway.skills.work import claims, context, evidence, planning, workers
from a2a_gateway.skills.work import reads as work_reads

_ALL: tuple[Skill[Any], ...] = (
    *(record_writes.PUT, record_reads.GET, record_reads.LIST, record_reads.HISTORY),
    *(record_writes.DELETE, record_writes.COMMIT, leases.ACQUIRE, leases.RENEW, leases.RELEASE),
    *(tool_search.SEARCH, tool_search.DESCRIBE),
    *(
        brief.BRIEF,
        notes.NOTE,
        notes.NOTES,
        writes.LOG,
        writes.REMEMBER,
        writes.LEARN,
        writes.SUPERSEDE,
        writes.CONFIRM,
    ),
    *(writes.DECLARE_GAP, reads.RECALL, reads.GET, search.SEARCH, status.STATUS, curation.PROPOSE, curation.REVIEW),
    *(workers.REGISTER, workers.HEARTBEAT, workers.CLAIM_FILES, workers.LEAVE, workers.LIST),
    *(planning.DEFINE, planning.APPROVE, planning.CANCEL, work_reads.LIST, work_reads.GET, work_reads.HISTORY),
    *(claims.CLAIM, claims.CHECKPOINT, claims.CAPTURE, claims.RELEASE, evidence.ATTEST, evidence.COMPLETE),
    context.COMPILE,
)
SKILLS = {skill.name: skill for skill in _ALL}

CAPABILITIES = {"streaming": True, "extendedAgentCard": True}

_SHORT_REASON_CHARACTERS = 1000
_USAGE = 'Send one data part: {"skill": NAME, "input": {...}}.'


class _SkillEnvelope(SkillInput):
    skill: str
    input: dict[str, Any] = {}


def store_card() -> dict[str, Any]:
    return {
        "name": "Store",
        "description": f"The gateway's shared, durable memory. {_USAGE}",
        "version": __version__,
        "capabilities": CAPABILITIES,
        "defaultInputModes": ["application/json"],
        "defaultOutputModes": ["application/json"],
        "skills": [
            {
                "id": skill.name,
                "name": skill.name,
                "description": skill.description,
                "tags": [skill.name.partition(".")[0], skill.action.group],
                "examples": [json.dumps({"skill": skill.name, "input": skill.example})],
            }
            for skill in SKILLS.values()
        ],
    }


def read_skill_call(message: Message) -> tuple[Skill[Any], dict[str, Any]]:
    if len(message.parts) != 1 or not isinstance(message.parts[0].data, dict):
        raise Refusal(Reason.INVALID_PARAMS, _USAGE)
    try:
        envelope = decode(message.parts[0].data, _SkillEnvelope)
    except MalformedMessage as error:
        raise Refusal(Reason.INVALID_PARAMS, f"{error}. {_USAGE}") from None
    skill = SKILLS.get(envelope.skill)
    if skill is None:
        hint = did_you_mean(envelope.skill, SKILLS)
        raise Refusal(Reason.SKILL_NOT_FOUND, f"The store has no skill {quoted(envelope.skill)}.{hint}")
    return skill, envelope.input


def is_deletion(skill: Skill[Any], given: SkillInput) -> bool:
    """Whether the call only gives something up."""
    if isinstance(given, record_writes.CommitRecordsInput):
        return all(write.op == "delete" for write in given.writes)
    if isinstance(given, planning.CancelItemInput | claims.ReleaseItemInput):
        return len(given.reason) <= _SHORT_REASON_CHARACTERS
    return skill in (record_writes.DELETE, leases.RELEASE, workers.LEAVE)


def read_input(skill: Skill[Any], given: dict[str, Any], limits: Limits) -> SkillInput:
    try:
        typed: SkillInput = decode(given, skill.input_type)
    except MalformedMessage as error:
        raise Refusal(Reason.INVALID_PARAMS, f"Invalid input for {skill.name}: {error}") from None
    typed.check(limits)
    return typed

"""The catalog lists every skill of the store agent, builds the agent's card, and parses a call to a skill."""

import json
from typing import Any

from a2a_gateway import __version__
from a2a_gateway._lib.text import did_you_mean, quoted
from a2a_gateway.config.limits import Limits
from a2a_gateway.errors import Reason, Refusal
from a2a_gateway.protocol.decode import MalformedMessage, decode
from a2a_gateway.protocol.model import Message
from a2a_gateway.skills import leases, tool_search
from a2a_gateway.skills.memory import brief, curation, notes, read_skills, search, status, write_skills
from a2a_gateway.skills.records import reads as record_reads
from a2a_gateway.skills.records import writes as record_writes
from a2a_gateway.skills.skill import Skill, SkillInput
from a2a_gateway.skills.work import claims, context, evidence, planning, run_skills, worker_skills
from a2a_gateway.skills.work import reads as work_reads

# The card and the reference list the skills in this order.
_ALL: tuple[Skill[Any], ...] = (
    *(record_writes.put, record_reads.get, record_reads.list_records, record_reads.history),
    *(record_writes.delete, record_writes.commit, leases.acquire, leases.renew, leases.release),
    *(tool_search.search, tool_search.describe),
    *(brief.brief, notes.take_note, notes.read_notes),
    *(
        write_skills.log,
        write_skills.remember,
        write_skills.learn,
        write_skills.supersede,
        write_skills.confirm,
        write_skills.declare_gap,
    ),
    *(read_skills.recall, read_skills.get, search.search, status.status, curation.propose, curation.review),
    *(
        worker_skills.register,
        worker_skills.heartbeat,
        worker_skills.claim_files,
        worker_skills.leave,
        worker_skills.list_workers,
    ),
    *(planning.define, planning.approve, planning.cancel, work_reads.list_items, work_reads.get, work_reads.history),
    *(claims.claim, claims.checkpoint, claims.capture, claims.release, evidence.attest, evidence.complete),
    *(context.compile_context, run_skills.start_run, run_skills.update_run),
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
    """Return the skill that an A2A message names, and its unvalidated input."""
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
    """Return whether the call only deletes or releases something."""
    if isinstance(given, record_writes.CommitRecordsInput):
        return all(write.op == "delete" for write in given.writes)
    if isinstance(given, (planning.CancelItemInput, claims.ReleaseItemInput)):
        return len(given.reason) <= _SHORT_REASON_CHARACTERS
    return skill in (record_writes.delete, leases.release, worker_skills.leave)


def read_input(skill: Skill[Any], given: dict[str, Any], limits: Limits) -> SkillInput:
    try:
        typed: SkillInput = decode(given, skill.input_type)
    except MalformedMessage as error:
        raise Refusal(Reason.INVALID_PARAMS, f"Invalid input for {skill.name}: {error}") from None
    typed.check(limits)
    return typed

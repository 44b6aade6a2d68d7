"""Every limit and its default: the [limits] table of gateway.toml."""

from typing import Any, Self

from pydantic import Field, model_validator

from a2a_gateway.config.toml_file import InvalidSetting, TomlSection

KIB = 1024
MIB = 1024 * KIB
GIB = 1024 * MIB


def _limit(default: float, description: str, most: int | None = None) -> Any:
    return Field(default, gt=0, le=most, description=description)


class Limits(TomlSection):
    message_bytes: int = _limit(16 * MIB, "A request, a reply or one stream event, after decompression.")
    header_bytes: int = _limit(64 * KIB, "A request's first line and headers.")
    header_fields: int = _limit(256, "A request's headers; each costs more to keep than its bytes.")
    held_bytes: int = _limit(512 * MIB, "Requests over 64 KiB that are under way; and likewise replies and events.")
    held_bytes_each: int = _limit(
        128 * MIB,
        "Of those, from one caller, or from one upstream to one caller. Either may have twice that in replies.",
    )
    unread_bytes: int = _limit(256 * MIB, "Answers that are yet to be read. The caller with the most loses one.")
    # The ceiling keeps parsing and encoding clear of Python's recursion limit.
    json_depth: int = _limit(64, "Nesting of JSON objects and arrays.", most=256)
    json_values: int = _limit(1_000_000, "Values in one message; each costs more to parse than its bytes.")
    card_bytes: int = _limit(512 * KIB, "An Agent Card.")
    card_signatures: int = _limit(8, "Signatures on one card.")
    identifiers: int = _limit(256, "Distinct task and context ids in one message; each costs a look-up.")
    list_refresh: int = _limit(200, "Unfinished tasks that one ListTasks asks the agent about, newest first.")
    push_configs: int = _limit(16, "Push configs on one task.")
    push_backlog_bytes: int = _limit(256 * MIB, "One agent's push events that are waiting for one client.")
    record_bytes: int = _limit(MIB, "A record's value, as JSON.")
    commit_writes: int = _limit(1000, "Writes in one `records.commit`.")
    lease_seconds: int = _limit(86_400, "The `ttl_seconds` of a lease or a worker.")
    entry_bytes: int = _limit(16 * KIB, "A memory's entry or note, a checkpoint or a piece of evidence, as JSON.")
    proposal_bytes: int = _limit(128 * KIB, "A proposed curation, or a work item's requirement, as JSON.")
    knowledge_bytes: int = _limit(64 * KIB, "A memory's long-term knowledge, unless its entry sets it.", most=MIB)
    gaps: int = _limit(64, "Declared gaps in one memory; every read that covers one lists it.")
    note_seconds: int = _limit(7 * 86_400, "A working note's `ttl_seconds`.")
    document_bytes: int = _limit(MIB, "A document in a corpus, or a capture of a checkout.")
    workers: int = _limit(256, "Live workers of one caller.")
    storage_bytes: int = _limit(4 * GIB, "One client's or person's live values, unless its entry has a `quota`.")
    write_bytes_per_second: int = _limit(
        2 * MIB, "What one caller writes to the store, unless its entry has a `write_rate`. Beyond it, its writes wait."
    )
    write_wait_seconds: float = _limit(120, "The longest wait for that rate, and for room in the store's queue.")

    calls_per_second: float = _limit(200, "Calls by one client, unless its entry has a `rate`.")
    call_burst: int = _limit(400, "Calls that a client may make at once before that rate applies.")
    open_connections: int = _limit(
        4096,
        "Of all callers. One with no authenticated call makes way for a new one.",
    )
    open_calls: int = _limit(512, "Calls of one client that are under way, streams included.")
    open_streams: int = _limit(256, "Open streams of one client.")
    abandoned_sends: int = _limit(128, "One caller's at one agent, which it gave up on and the agent has not answered.")
    unfinished_tasks: int = _limit(1000, "One caller's at one agent, unless its entry sets it.")
    unfinished_task_seconds: float = _limit(3600, "How long a task counts against its caller's `unfinished_tasks`.")
    open_lists: int = _limit(8, "ListTasks calls of one client that are under way; each makes many to the agent.")
    failed_logins_per_minute: int = _limit(60, "From one address, or one IPv6 /64. Further failures get 429.")
    sign_ins_per_minute: int = _limit(
        120, "Likewise, of returns from a provider, each of which is remembered and may cost a call to it."
    )
    anonymous_records_per_minute: int = _limit(30, "Anonymous requests with their own audit record.")
    refusal_records_per_minute: int = _limit(
        30, "Likewise, of one caller's refusals for one reason, such as a lock or its rate. Policy's all have one."
    )

    request_seconds: float = _limit(
        60, "For a request's headers to arrive, then its body; and for a reply to go unread."
    )
    connect_seconds: float = _limit(10, "To connect to an agent, and to fetch its card, keys or token.")
    upstream_silence_seconds: float = _limit(300, "An agent's silence during a call.")
    stream_seconds: float = _limit(3600, "The age of a stream, or of any other call.")
    drain_seconds: int = _limit(10, "After SIGTERM, for calls that are under way to finish.")
    keep_alive_seconds: float = _limit(15, "Between comments on an idle stream, so proxies keep it open.")
    webhook_seconds: float = _limit(20, "For a webhook to answer.")
    push_pause_seconds: float = _limit(1, "Before a delivery's first retry. Each pause doubles, up to 300 times this.")
    push_retry_seconds: float = _limit(86_400, "The age at which an undelivered push event is given up.")
    card_refresh_seconds: float = _limit(300, "Between fetches of a card, and of an agent's or issuer's keys.")
    card_max_age_seconds: float = _limit(86_400, "How long either lasts without a good fetch.")

    access_token_seconds: int = _limit(600, "The life of an access token.")
    upstream_token_seconds: int = _limit(120, "The life of the token minted for an agent.")
    assertion_seconds: int = _limit(300, "How far ahead a client assertion may expire.")
    proof_seconds: int = _limit(60, "How far a DPoP proof's time may be from the gateway's.")
    delegation_depth: int = _limit(4, "Agents that act for a caller, one after another.", most=8)
    code_seconds: int = _limit(60, "The life of an authorization code.", most=600)
    sign_in_seconds: int = _limit(600, "The life of a sign-in link, and of a person's being signed in to a browser.")
    console_seconds: int = _limit(1800, "How long a browser stays signed in to the console.", most=43_200)
    refresh_token_seconds: int = _limit(86_400, "How long after a person's consent refresh tokens work.")
    issuer_retry_seconds: float = _limit(5, "Between fetches of an issuer's keys that an unknown key id causes.")

    tools: int = _limit(10_000, "Tools on one server.")
    tool_refresh_seconds: float = _limit(
        1, "The age at which a list makes the gateway ask a server for its tools; a call, at 30 times it."
    )
    programs: int = _limit(64, "Running processes of stdio tool servers. The one that is longest idle makes way.")
    programs_each: int = _limit(16, "Of those, for one caller.")
    program_idle_seconds: float = _limit(300, "How long such a process runs without a call.")
    input_seconds: float = _limit(300, "For a caller to answer a tool's request for input.")
    open_inputs: int = _limit(32, "One caller's tool calls that wait for its input.")
    taint_seconds: float = _limit(3600, "How long a caller stays tainted after it was last handed such content.")
    approval_wait_seconds: float = _limit(3600, "How long a request for approval waits, and how long a denial holds.")
    approval_seconds: float = _limit(300, "How long a granted approval can be used.")
    open_approvals: int = _limit(32, "One caller's requests for approval that are waiting.")
    approval_bytes: int = _limit(MIB, "A call that needs approval, as JSON. Its approver is shown all of it.")
    held_approval_bytes: int = _limit(128 * MIB, "All such calls, in memory. The caller with the most loses one.")

    @model_validator(mode="after")
    def _refresh_in_time(self) -> Self:
        if self.card_max_age_seconds <= self.card_refresh_seconds:
            message = "every card would be too old before it is fetched again"
            raise InvalidSetting(message, "make it longer than card_refresh_seconds", key=("card_max_age_seconds",))
        return self

    @model_validator(mode="after")
    def _room_for_an_approval(self) -> Self:
        if self.approval_bytes > self.held_approval_bytes:
            message = "a call of that size could never be kept for its approver"
            raise InvalidSetting(
                message, "raise held_approval_bytes to at least approval_bytes", key=("approval_bytes",)
            )
        return self

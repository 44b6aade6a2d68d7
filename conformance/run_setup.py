"""These functions set up a run: they read the target file, start the mocks and, for `--self`, start a gateway."""

import ssl
import sys
import tempfile
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from conformance.budget import Budget
from conformance.client.agent import AgentClient, interfaces_in
from conformance.client.credentials import TargetCredentials
from conformance.client.http import HttpClient, origin_of
from conformance.client.mcp import is_mcp_endpoint
from conformance.errors import SetupError
from conformance.files import read_pem
from conformance.interrupts import InterruptHandler
from conformance.local_gateway.process import LocalGateway
from conformance.local_gateway.replicas import ReplicatedGateway
from conformance.mocks.servers import MockServers
from conformance.operator_commands import OperatorCommands
from conformance.redaction import KnownSecrets
from conformance.suite_run import SuiteRun
from conformance.target import Target, read_target, target_from


@dataclass(frozen=True)
class RunOptions:
    """The run options say which target to check. Without a URL or a target file, the target is a local gateway."""

    url: str | None = None
    target_file: Path | None = None
    program: list[str] | None = None
    keep: Path | None = None
    replicas: int | None = None
    postgres_url: str | None = None
    card: str | None = None
    default_limits: bool = False
    budget: Budget = field(default_factory=Budget)

    @property
    def is_self(self) -> bool:
        return not (self.url or self.target_file)


def open_run(options: RunOptions, stack: ExitStack, interrupts: InterruptHandler, *, strict: bool) -> SuiteRun:
    """Set up everything that the checks use. Closing `stack` stops whatever was started."""
    gateway: LocalGateway | None = None
    file, secrets = options.target_file, KnownSecrets()
    if options.is_self:
        program = options.program or [sys.executable, "-m", "a2a_gateway"]
        folder = _new_folder(options.keep, stack)
        if options.replicas and options.postgres_url:
            gateway = ReplicatedGateway(
                folder, program, options.replicas, options.postgres_url, default_limits=options.default_limits
            )
        else:
            gateway = LocalGateway(folder, program, default_limits=options.default_limits)
        file = gateway.target_file
    target = read_target(file) if file else target_from({"url": options.url}, "the URL")
    if options.card:
        card = target_from({"url": target.url, "card": options.card}, "--card").card
        target = target.model_copy(update={"card": card})

    mocks = start_mocks(target, secrets, stack) if target.mocks else None
    if gateway and mocks:
        gateway.set_up(mocks, stack, strict=strict)
    http = new_http_client(target, secrets, mocks)
    http.most_sent = options.budget.check_requests
    stack.callback(http.close)
    if options.url and not options.card and _is_only_mcp(http, options.url):
        target = target.model_copy(update={"url": "", "mcp_url": options.url})
    if gateway and mocks:
        gateway.require_gateway_token(mocks, http.get(f"{origin_of(target.url)}/.well-known/jwks.json").json)
    folder = file.absolute().parent if file else Path()
    operator = OperatorCommands(target, folder, gateway.actions if gateway else {}, interrupts)
    run = SuiteRun(target, http, mocks, operator, secrets, options.budget, strict=strict)
    if run.mcp:
        stack.callback(run.mcp.close)
    run.oauth.read_credentials()
    return run


def _is_only_mcp(http: HttpClient, url: str) -> bool:
    card = AgentClient(http, url, "").read_card()
    return bool(card.status) and not interfaces_in(card.json) and is_mcp_endpoint(http, url)


def new_http_client(target: Target, secrets: KnownSecrets, mocks: MockServers | None = None) -> HttpClient:
    credentials = TargetCredentials(target, secrets)
    roots = read_pem(target.ca_file, "CERTIFICATE").encode() if target.ca_file else None
    return HttpClient(target, credentials, partial(_client_tls, target), mocks.calls if mocks else [], roots)


def start_mocks(target: Target, secrets: KnownSecrets, stack: ExitStack) -> MockServers:
    """Start the mocks that the target file describes. Closing `stack` stops them."""
    if target.mocks is None:
        raise SetupError("the target file has no [mocks]")
    try:
        mocks = MockServers(target.mocks, target.issuer, secrets)
    except (OSError, ValueError) as error:
        raise SetupError(f"the keys in {target.mocks.keys} cannot be used: {error}") from None
    mocks.listen(stack)
    return mocks


def _new_folder(keep: Path | None, stack: ExitStack) -> Path:
    if keep is None:
        return Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="conformance-")))
    try:
        keep.mkdir(mode=0o700, parents=True)
    except OSError as error:
        raise SetupError(f"{keep}: {error.strerror}; --keep needs a new folder") from None
    return keep.absolute()


def _client_tls(target: Target) -> ssl.SSLContext:
    if target.ca_file is None:
        return ssl.create_default_context()
    try:
        return ssl.create_default_context(cadata=read_pem(target.ca_file, "CERTIFICATE") or " ")
    except (ssl.SSLError, TypeError):  # `ssl` raises TypeError for a block that is not ASCII.
        raise SetupError(f"{target.ca_file} holds no PEM certificate") from None

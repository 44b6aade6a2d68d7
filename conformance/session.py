"""From what was asked for to a Run: the target file, the listeners and, for `--self`, the gateway."""

import ssl
import sys
import tempfile
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from conformance.files import read_pem
from conformance.interrupts import Interrupts
from conformance.kit.redaction import Secrets
from conformance.kit.run import Run
from conformance.kit.web import Web, origin_of
from conformance.mocks.stage import Stage
from conformance.operator_commands import Operator
from conformance.outcomes import SetupError
from conformance.target import Target, read_target, target_from
from conformance.throwaway.gateway import Throwaway


@dataclass(frozen=True)
class Aim:
    """With neither a URL nor a file, it is a throw-away gateway."""

    url: str | None = None
    target_file: Path | None = None
    program: list[str] | None = None
    keep: Path | None = None

    @property
    def is_self(self) -> bool:
        return not (self.url or self.target_file)


def open_run(aim: Aim, stack: ExitStack, interrupts: Interrupts, *, strict: bool) -> Run:
    throwaway, file, secrets = None, aim.target_file, Secrets()
    if aim.is_self:
        throwaway = Throwaway(_new_folder(aim.keep, stack), aim.program or [sys.executable, "-m", "a2a_gateway"])
        file = throwaway.target_file
    target = read_target(file) if file else target_from({"url": aim.url}, "the URL")

    stage = open_stage(target, secrets, stack) if target.mocks else None
    if throwaway and stage:
        throwaway.set_up(stage, stack, strict=strict)
    web = Web(target.named_urls, partial(_client_tls, target), stage.arrivals if stage else [])
    stack.callback(web.close)
    if throwaway and stage:
        throwaway.guard(stage, web.get(f"{origin_of(target.url)}/.well-known/jwks.json").json)
    folder = file.absolute().parent if file else Path()
    operator = Operator(target, folder, throwaway.actions if throwaway else {}, interrupts)
    run = Run(target, web, stage, operator, secrets, strict=strict)
    run.oauth.read_credentials()
    return run


def open_stage(target: Target, secrets: Secrets, stack: ExitStack) -> Stage:
    if target.mocks is None:
        raise SetupError("the target file has no [mocks]")
    try:
        stage = Stage(target.mocks, target.issuer, secrets)
    except (OSError, ValueError) as error:
        raise SetupError(f"the keys in {target.mocks.keys} cannot be used: {error}") from None
    stage.listen(stack)
    return stage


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
    except ssl.SSLError:
        raise SetupError(f"{target.ca_file} holds no PEM certificate") from None

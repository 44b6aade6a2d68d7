"""gateway.toml, and whether a gateway that is running answers its admin."""

from collections.abc import Iterator

from a2a_gateway._lib.text import to_the_second
from a2a_gateway.config.home import SETTINGS_FILE
from a2a_gateway.doctor.context import NO_SETTINGS, DoctorContext
from a2a_gateway.doctor.findings import DoctorFinding, mistakes, ok, problem, skipped
from a2a_gateway.errors import ConfigError, GatewayUnreachable


def settings(patient: DoctorContext) -> Iterator[DoctorFinding]:
    if patient.settings_error:
        yield from mistakes(patient.settings_error)
    else:
        yield ok(SETTINGS_FILE, f"valid, for {patient.settings.public_url}")


def process(patient: DoctorContext) -> Iterator[DoctorFinding]:
    subject, error = "admin API", patient.admin_error
    if status := patient.status:
        yield ok(subject, f"version {status['version']} answers, up since {to_the_second(status['started_at'])}")
    elif not patient.is_running:
        yield skipped(subject, "no running gateway was found, so the files and upstreams are looked at directly")
    elif error is None:
        yield skipped(subject, NO_SETTINGS)
    elif patient.store_is_down:
        yield skipped(subject, "it takes no call while its store is unavailable")
    elif isinstance(error, ConfigError | OSError):
        yield skipped(subject, "the admin's key or the listener's certificate cannot be used")
    elif isinstance(error, GatewayUnreachable):
        fix = f"restart the gateway: it may be hung, or its certificate or {SETTINGS_FILE} changed since it started"
        yield problem(subject, f"the store is in use, but {error}", fix)
    else:
        fix = (
            "if the admin's entry has changed, send the gateway SIGHUP; "
            f"if the admin is shut out, stop it and run: {patient.command('admin', 'recover')}"
        )
        yield problem(subject, f"the gateway refuses: {error}", fix)

"""The collector client posts one batch of audit records, and says why it was not taken."""

import asyncio
import math
import ssl
import time
from collections.abc import Sequence
from email.utils import mktime_tz, parsedate_tz
from pathlib import Path

import msgspec

from a2a_gateway.config.audit_sinks import AuditSinkSettings
from a2a_gateway.config.secrets import secret_in
from a2a_gateway.config.tls_files import TlsFileError, client_context
from a2a_gateway.errors import GatewayError
from a2a_gateway.net.http import HttpClient
from a2a_gateway.net.http_errors import BodyTooLarge, HttpFailure, describe_error
from a2a_gateway.net.http_response import HttpResponse
from a2a_gateway.upstream.audit_sinks.formats import SINK_FORMATS

_MAX_REPLY_BYTES = 4 * 2**20
_LONGEST_RETRY_AFTER_SECONDS = 3600


class BatchNotTaken(GatewayError):
    """A batch was not taken, or may not have been. The text quotes neither the secret, the URL's path nor the reply."""

    def __init__(self, cause: str, *, retry_after: float = 0) -> None:
        super().__init__(cause)
        self.retry_after = retry_after


class BatchTooLarge(BatchNotTaken):
    """The collector answered 413."""


class CollectorClient:
    """The client of one sink. It reads its secret for each batch, and its CA file after each failure."""

    def __init__(self, settings: AuditSinkSettings, session: HttpClient, home: Path) -> None:
        self._settings, self._session, self._home = settings, session, home
        self.format = SINK_FORMATS[settings.format]
        self._tls: ssl.SSLContext | None = None

    async def post(self, items: Sequence[bytes]) -> None:
        """Return once the collector has taken all the encoded records. Raises BatchNotTaken."""
        settings, tls, self._tls = self._settings, self._tls, None
        try:
            if tls is None and settings.ca_file:
                tls = client_context(self._home / settings.ca_file)
            body, headers = self.format.body(items), self._headers()
            async with asyncio.timeout(settings.timeout_seconds):
                with await self._session.request(
                    "POST", settings.url, headers, body, tls, may_be_silent=True
                ) as response:
                    await self._require_taken(response, len(items))
        except TlsFileError as error:
            raise BatchNotTaken(f"its ca_file {error}") from None
        except (HttpFailure, TimeoutError) as error:
            raise BatchNotTaken(describe_error(error)) from None
        self._tls = tls

    def _headers(self) -> dict[str, str]:
        settings, headers = self._settings, {"Content-Type": self.format.media_type}
        if settings.secret:
            try:
                secret = secret_in(settings.secret, self._home)
            except ValueError as error:
                raise BatchNotTaken(str(error)) from None
            prefix = "" if settings.header else self.format.secret_prefix
            headers[settings.header or self.format.header] = prefix + secret
        return headers

    async def _require_taken(self, response: HttpResponse, count: int) -> None:
        if response.status == 413:
            raise BatchTooLarge("it answered HTTP 413 to a single record; raise its limit on a request's size")
        if not 200 <= response.status < 300:
            cause = f"it answered HTTP {response.status}"
            cause += ", and redirects are not followed" if 300 <= response.status < 400 else ""
            raise BatchNotTaken(cause, retry_after=retry_after_seconds(response.headers.get("Retry-After", "")))
        if self.format.fault_in:
            try:
                fault = self.format.fault_in(await response.read(_MAX_REPLY_BYTES, uses_budget=False), count)
            except (msgspec.DecodeError, UnicodeDecodeError, BodyTooLarge):
                fault = f"it did not answer as the format {self._settings.format} requires; check the URL's path"
            if fault:
                raise BatchNotTaken(fault)


def retry_after_seconds(value: str) -> float:
    """Return the wait that a Retry-After header asks for (RFC 9110, 10.2.3), up to an hour; 0 if it is not valid."""
    try:
        seconds = mktime_tz(date) - time.time() if (date := parsedate_tz(value)) else float(value)
    except (ValueError, OverflowError):
        return 0
    return 0 if math.isnan(seconds) else min(max(seconds, 0), _LONGEST_RETRY_AFTER_SECONDS)

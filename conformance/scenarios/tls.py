"""These functions check the TLS of one of the target's ports."""

import ssl
import warnings
from urllib.parse import urlsplit

from conformance.errors import NotRun
from conformance.suite_run import SuiteRun


def require_tls(run: SuiteRun, url: str) -> None:
    """Fail the check if callers are sent to this URL without TLS, unless it is on loopback."""
    if urlsplit(url).scheme != "https":
        if urlsplit(url).hostname in ("localhost", "127.0.0.1", "::1"):
            raise NotRun("plain HTTP on loopback crosses no network: give the address that callers use")
        run.fail("the card sends callers to plain HTTP")


def expect_no_old_tls(run: SuiteRun, url: str) -> None:
    """Expect the port of this URL to refuse TLS 1.0 and 1.1."""
    old = run.http.new_tls()
    old.set_ciphers("ALL:@SECLEVEL=0")
    with warnings.catch_warnings(action="ignore"):
        old.minimum_version, old.maximum_version = ssl.TLSVersion.TLSv1, ssl.TLSVersion.TLSv1_1
    agreed = None
    try:
        with run.http.connect(url, old) as connection:
            agreed = connection.version() if isinstance(connection, ssl.SSLSocket) else None
    except OSError as error:
        if getattr(error, "reason", None) in ("NO_PROTOCOLS_AVAILABLE", "NO_CIPHERS_AVAILABLE"):
            raise NotRun("run it where Python's OpenSSL can still offer TLS 1.1") from None
    with run.graded(
        "should", "medium", "Someone on the network path can attack a client that agrees to an old version."
    ):
        run.expect(not agreed, "a handshake for TLS 1.0 or 1.1 fails", found=agreed)

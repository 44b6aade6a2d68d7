import hmac

from a2a_gateway.audit.log import AuditLog
from a2a_gateway.config.limits import Limits


def test_a_digest_is_the_hmac_of_its_salt_and_each_json_on_a_line_of_its_own():
    def expected(content):
        return "hmac-sha256:" + hmac.digest(b"k" * 32, content, "sha256").hex()

    audit = AuditLog(None, b"k" * 32, Limits(), 0)
    digest = audit.digest("sält")
    assert str(digest) == expected("sält".encode())
    digest.add(b"{}")
    assert str(digest) == audit.digest_of("sält", b"{}") == expected("sält\n{}".encode())
    digest.add(b"[1]")
    assert str(digest) == expected("sält\n{}\n[1]".encode())

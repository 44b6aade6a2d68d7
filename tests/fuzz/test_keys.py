import base64
import json
from datetime import UTC, datetime
from urllib.parse import quote

import jwt
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives import serialization as formats
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa

from a2a_gateway.jose.certificates import certificate_from_file, certificate_from_text
from a2a_gateway.jose.jws import sign_jwt, verify_jwt
from a2a_gateway.jose.keys import KeyFormatError, load_private_key, load_public_keys
from a2a_gateway.jose.pem import PemBlock
from tests.fuzz.mutation import mangled, mutated_json
from tests.fuzz.running import ACCEPTED, REFUSED, fuzzed

EC, ED25519 = ec.generate_private_key(ec.SECP256R1()), ed25519.Ed25519PrivateKey.generate()
RSA = rsa.generate_private_key(65537, 2048).public_key()  # Reading a private one takes long.
JWKS = [
    jwt.algorithms.ECAlgorithm.to_jwk(EC, as_dict=True) | {"kid": "a", "alg": "ES256", "use": "sig", "exp": 2**32},
    jwt.algorithms.OKPAlgorithm.to_jwk(ED25519, as_dict=True),
    jwt.algorithms.RSAAlgorithm.to_jwk(RSA, as_dict=True),
]
NAMES = ["keys", "d", "p", "oth", "k", "crv", "x", "y", "n", "alg", "key_ops", "exp", "a2a_gateway_purpose"]
NAME = x509.Name.from_rfc4514_string("CN=client")
PERIOD = datetime(2026, 1, 1, tzinfo=UTC), datetime(2056, 1, 1, tzinfo=UTC)
CERTIFICATE = x509.CertificateBuilder(NAME, NAME, EC.public_key(), 1, *PERIOD).sign(EC, hashes.SHA256())
DER = formats.Encoding.DER
BLOCKS = [
    ("CERTIFICATE", CERTIFICATE.public_bytes(DER)),
    ("PRIVATE KEY", ED25519.private_bytes(DER, formats.PrivateFormat.PKCS8, formats.NoEncryption())),
    ("EC PRIVATE KEY", EC.private_bytes(DER, formats.PrivateFormat.TraditionalOpenSSL, formats.NoEncryption())),
    ("PUBLIC KEY", RSA.public_bytes(DER, formats.PublicFormat.SubjectPublicKeyInfo)),
]
# A serial number below 1 is read with a warning.
pytestmark = pytest.mark.filterwarnings("ignore::cryptography.utils.CryptographyDeprecationWarning")


def mutated_pem(random, label, der):
    if random.randrange(2):
        return PemBlock(label, base64.b64encode(mangled(random, der)).decode()).encode()
    return mangled(
        random, PemBlock(label, base64.b64encode(der).decode()).encode(), [b"-----", b"\\n", b"\xff\xfe", b"#"]
    )


def read_keys(content):
    try:
        keys = load_public_keys(content)
    except KeyFormatError:
        return REFUSED
    for key in keys:
        assert [each.thumbprint for each in load_public_keys(json.dumps(key.as_jwk()))] == [key.thumbprint]
    try:
        private = load_private_key(content)
    except KeyFormatError:
        return ACCEPTED
    assert verify_jwt(sign_jwt({"a": 1}, private, "JWT"), [private.public])[1] == {"a": 1}
    return ACCEPTED


@fuzzed(150)
def test_jwks(random):
    return read_keys(mutated_json(random, random.choice([*JWKS, {"keys": JWKS[1:]}]), NAMES))


@fuzzed(150)
def test_pem(random):
    return read_keys(mutated_pem(random, *random.choice(BLOCKS)))


@fuzzed(100)
def test_certificates(random):
    pem = mutated_pem(random, *BLOCKS[0])
    try:
        if random.randrange(2):
            certificate = certificate_from_text(random.choice([quote(pem), pem.decode("latin-1")]))
        else:
            certificate = certificate_from_file(random.choice([pem, mangled(random, BLOCKS[0][1])]))
    except KeyFormatError:
        return REFUSED
    assert len(certificate.thumbprint) == 43
    return ACCEPTED

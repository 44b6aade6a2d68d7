import json
from pathlib import Path

import pytest

from conformance.protocol.card_signatures import verifies

CARDS = Path(__file__).parents[1] / "cards/signed"
# The case unknown-kid is left out, because its signature is valid and only its `kid` is unknown.
CASES = [path for path in sorted(CARDS.glob("*valid-*.json")) if "unknown-kid" not in path.name]


@pytest.mark.parametrize("path", [*CASES, CARDS / "legacy-03-py03-card.json"], ids=lambda path: path.stem)
def test_the_suite_verifies_what_the_official_sdks_signed_and_no_edit_of_it(path):
    case = json.loads(path.read_text())
    pairs = [(signature, key) for signature in case["card"].get("signatures", []) for key in case["jwks"]["keys"]]
    assert any(verifies(case["card"], *pair) for pair in pairs) == (not path.name.startswith("invalid"))

from a2a_gateway.audit.merkle import inclusion_path, leaf_hash, root_of
from a2a_gateway.audit.signed_notes import (
    AuditCheckpoint,
    CheckpointError,
    sign_checkpoint,
    verify_checkpoint,
    verify_proof,
    write_proof,
)
from a2a_gateway.jose.keys import generate_pem, load_private_key
from tests.fuzz.mutation import ODD_TEXTS, mangled, mangled_text
from tests.fuzz.running import ACCEPTED, REFUSED, fuzzed

KEY, WITNESS = (load_private_key(generate_pem("Ed25519")) for _ in range(2))
LEAVES = [b"record %d" % number for number in range(11)]
HASHES = list(map(leaf_hash, LEAVES))
CHECKPOINT = AuditCheckpoint("a2a-gateway/epoch", len(LEAVES), root_of(HASHES))
NOTE = sign_checkpoint(CHECKPOINT, WITNESS) + sign_checkpoint(CHECKPOINT, KEY).splitlines(keepends=True)[-1]
# Files are decoded strictly, so none holds half of a surrogate pair.
PIECES = [*(text for text in ODD_TEXTS if text != "\ud800"), *"\r\x0b\x1c\x1f\xa0\u2014+19", "\n\n", "\u2014 a b\n"]


def changed(random, text):
    if not random.randrange(3):  # Most of these leave a hash or a number well formed.
        at = random.randrange(len(text))
        return text[:at] + random.choice("012A") + text[at + 1 :]
    if random.randrange(2):
        return mangled_text(random, text, PIECES)
    return "".join(mangled_text(random, text.splitlines(keepends=True), [[piece] for piece in PIECES]))


@fuzzed(150)
def test_a_changed_checkpoint_is_refused_or_says_the_same(random):
    try:
        checkpoint = verify_checkpoint(changed(random, NOTE), [KEY.public])
    except CheckpointError:
        return REFUSED
    assert checkpoint == CHECKPOINT
    return ACCEPTED


@fuzzed(200)
def test_a_changed_proof_is_refused_or_proves_the_same(random):
    index = random.randrange(len(LEAVES))
    path = inclusion_path(HASHES.__getitem__, range(len(HASHES)), index)
    if random.randrange(4):
        proof = changed(random, write_proof(LEAVES[index], index, path, NOTE))
    else:
        proof = write_proof(mangled(random, LEAVES[index]), index, random.choice([path, path[1:], path * 2]), NOTE)
    try:
        proven = verify_proof(proof, [KEY.public])
    except CheckpointError:
        return REFUSED
    assert proven == (LEAVES[index], index, CHECKPOINT)
    return ACCEPTED

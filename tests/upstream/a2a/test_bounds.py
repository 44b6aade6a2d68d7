"""What an agent that keeps changing its card can have the gateway keep."""

import gc
import json
import weakref

import pytest

from a2a_gateway.cards import load_private_key, sign_card, verify_card
from a2a_gateway.config.limits import Limits
from a2a_gateway.config.trust import AgentEntry
from a2a_gateway.jose.key_rotation import RotatingKeySet
from a2a_gateway.jose.keys import generate_pem
from a2a_gateway.upstream.a2a.admission import RegisteredAgent, admit_agent
from a2a_gateway.upstream.a2a.card_approvals import CardApprovals, new_approval
from a2a_gateway.upstream.a2a.card_publisher import CardPublisher
from a2a_gateway.upstream.a2a.card_status import MOST_ACCEPTED_CHANGES, evaluate_card
from a2a_gateway.upstream.a2a.signers import CardSignerKeys
from tests.harness.agents import plain_card

URL = "http://127.0.0.1:1"


def new_key():
    return load_private_key(generate_pem())


def test_a_card_that_was_signed_again_is_kept_only_as_long_as_the_card():
    keys = RotatingKeySet((new_key(),))
    publisher = CardPublisher(URL, keys)
    card = publisher.card(plain_card(URL), "pricing")
    for _ in range(2):
        keys.private = (new_key(),)
        again = weakref.ref(publisher.current(card))
        assert publisher.current(card) is again()
        assert verify_card(again().body, [keys.private[0].public]).kid == keys.private[0].kid
    del card
    gc.collect()
    assert again() is None


@pytest.mark.parametrize(
    ("changes", "state", "in_force"),
    [(MOST_ACCEPTED_CHANGES - 1, "verified", "new"), (MOST_ACCEPTED_CHANGES, "held", "old")],
)
def test_changes_are_accepted_unseen_only_up_to_a_number(changes, state, in_force):
    key, limits = new_key(), Limits()
    agent = RegisteredAgent("pricing", AgentEntry.model_construct(uid="uid", url=URL, on_change="accept"))
    signers = CardSignerKeys([key.public], (), 0)
    old, new = (json.dumps(sign_card(plain_card(URL, description=each), key)).encode() for each in ("old", "new"))
    approved = new_approval("uid", admit_agent(agent, old, signers, limits).content_digest, old)
    card_status = evaluate_card(agent, new, signers, CardApprovals(approved, set(map(str, range(changes)))), limits)
    assert (card_status.state, card_status.route.description["description"]) == (state, in_force)
    if state == "held":
        assert (card_status.pending.description["description"], str(changes) in card_status.warning) == ("new", True)

"""What an agent that keeps changing its card can have the gateway keep."""

import gc
import json
import weakref

import pytest

from a2a_gateway.cards import load_private_key, sign_card, verify_card
from a2a_gateway.config.limits import Limits
from a2a_gateway.config.trust import AgentEntry
from a2a_gateway.jose.generations import Generations
from a2a_gateway.jose.keys import generate_pem
from a2a_gateway.upstream.admission import Agent, admit
from a2a_gateway.upstream.approvals import Approvals, new_approval
from a2a_gateway.upstream.publisher import Publisher
from a2a_gateway.upstream.signers import Signers
from a2a_gateway.upstream.standing import MOST_ACCEPTED_CHANGES, judge
from tests.harness.agents import plain_card

URL = "http://127.0.0.1:1"


def new_key():
    return load_private_key(generate_pem())


def test_a_card_that_was_signed_again_is_kept_only_as_long_as_the_card():
    keys = Generations((new_key(),))
    publisher = Publisher(URL, keys)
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
    agent = Agent("pricing", AgentEntry.model_construct(uid="uid", url=URL, on_change="accept"))
    signers = Signers([key.public], (), 0)
    old, new = (json.dumps(sign_card(plain_card(URL, description=each), key)).encode() for each in ("old", "new"))
    approved = new_approval("uid", admit(agent, old, signers, limits).content_digest, old)
    standing = judge(agent, new, signers, Approvals(approved, set(map(str, range(changes)))), limits)
    assert (standing.state, standing.route.description["description"]) == (state, in_force)
    if state == "held":
        assert (standing.pending.description["description"], str(changes) in standing.warning) == ("new", True)

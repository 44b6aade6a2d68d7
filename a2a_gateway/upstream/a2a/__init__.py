"""This package verifies the cards of upstream A2A agents, and calls the agents.

`registry.py` has a watcher for each agent. The watcher gets the card from `card_fetcher.py`, has `admission.py` and
`card_status.py` judge it, and has `card_publisher.py` sign the gateway's version. `client.py` makes the calls,
each over the transport of the agent's binding.
"""

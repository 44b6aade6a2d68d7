"""The parts that change while the gateway runs: the active policy revision, a draft in shadow, and the signing keys."""

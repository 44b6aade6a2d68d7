"""The policy engine checks Cedar rules and decides access requests. It does no I/O, and the time is an argument.

`engine.py` decides. To add a Cedar action, entity attribute or context field, edit `vocabulary.py`;
`PolicyEngine._evaluate` passes the context to Cedar.
"""

"""The repair package turns what real agents send, and the official clients can read, into correct A2A.

`json_text.py` mends JSON that is not strict, and `replies.py` a reply that does not fit the model. Each runs only after
the strict reading has failed. `events.py` completes one event from what its call knows, and `streams.py` puts a
stream's events in the order and form that the specification gives.

A repair never guesses which task or context is meant, and comes before the ownership check and the guard. What has
content and cannot be repaired is refused. The table in docs/agent-replies.md lists every repair.
"""

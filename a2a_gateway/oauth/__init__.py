"""The OAuth 2.1 authorization server.

Authlib authenticates clients; the grants wait for the store, so they are ours.
"""

import logging

# At DEBUG, Authlib logs every token that it issues.
logging.getLogger("authlib").setLevel(logging.WARNING)

"""The OAuth 2.1 authorization server, on Authlib's core."""

import logging

# At DEBUG, Authlib logs every token that it issues.
logging.getLogger("authlib").setLevel(logging.WARNING)

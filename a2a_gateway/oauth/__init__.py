"""The OAuth 2.1 authorization server.

Authlib authenticates clients. The grants are implemented here, because they await the store and Authlib's cannot.
"""

import logging

# At DEBUG, Authlib logs every token that it issues.
logging.getLogger("authlib").setLevel(logging.WARNING)

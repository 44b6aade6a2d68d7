"""The token endpoint, one file for each grant type, and token revocation and introspection."""

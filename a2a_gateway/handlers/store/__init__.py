"""The handlers for the store agent's skills."""

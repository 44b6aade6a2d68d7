"""The token endpoint and its grant types."""

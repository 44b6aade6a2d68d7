"""Everything that the gateway sends out: card fetches and calls to agents."""

"""Everything that the gateway sends out: card fetches, calls to agents and push deliveries."""

"""Real gateways and real agents for tests, all on loopback."""

"""Small modules that know nothing of the gateway."""

"""These small modules know nothing of the gateway, and any package may use them."""

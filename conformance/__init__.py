"""A black-box suite for any A2A deployment. It imports nothing from the gateway that it ships with."""

"""The mocks are the agents, tool servers, issuers and webhooks that the suite serves for the target to call."""

"""The agents, tool servers, issuers and listeners that the suite plays itself."""

"""The scenarios are the multi-step interactions with a target that checks share. Each works on a SuiteRun."""

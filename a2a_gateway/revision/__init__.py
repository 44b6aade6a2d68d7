"""The policy revision: the immutable result of reading trust.toml, the Cedar rules and the pinned keys."""

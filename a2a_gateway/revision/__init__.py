"""A policy revision: the immutable result of reading the policy files."""

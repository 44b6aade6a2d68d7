"""The results, for a terminal, a CI server and an auditor."""

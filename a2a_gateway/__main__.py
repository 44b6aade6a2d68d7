"""The entry point of `python -m a2a_gateway`."""

from a2a_gateway.cli.main import main

main()

"""The local gateway is the temporary target of `--self`. The suite sets it up only through its files and CLI."""

"""The command line, which parses arguments, calls and prints. Each command is a module or a folder of its name."""

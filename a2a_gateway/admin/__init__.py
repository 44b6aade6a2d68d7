"""The admin API's operations, with a module for each group. An operation runs only after the gate has permitted it."""

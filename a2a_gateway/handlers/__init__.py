"""The handlers, which turn a parsed request into a call that the gate can authorize and perform."""

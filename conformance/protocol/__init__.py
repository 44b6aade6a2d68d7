"""These modules encode and verify the formats of A2A, JOSE and transparency logs. They do no I/O."""

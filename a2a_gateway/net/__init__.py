"""The net package bounds network use: the addresses connected to, the sockets, the buffers and the loop's time."""

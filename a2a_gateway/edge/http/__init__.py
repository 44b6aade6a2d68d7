"""The HTTP server: connections, request bodies, and one exchange class for each kind of route."""

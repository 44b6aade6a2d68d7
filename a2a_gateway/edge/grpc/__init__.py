"""A2A's gRPC binding for callers. It needs the extra `grpc`, so it is imported only if `grpc_port` is set.

grpcio cannot ask for an optional client certificate, and has none of the gateway's connection limits. So the gateway's
own listener accepts each connection and ends its TLS, and `connection.py` relays it to grpcio on a Unix socket.
"""

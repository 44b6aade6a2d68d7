"""This module imports grpcio with the settings that it reads only once, from the environment.

It needs the extra `grpc`. All code of the gateway takes `grpc` from here.
"""

import logging
import os

# grpcio's core writes to stderr in its own format, and its lines can quote metadata, which holds tokens.
os.environ["GRPC_VERBOSITY"] = "NONE"
os.environ.pop("GRPC_TRACE", None)
# Its fork handlers would stop and restart its threads whenever a stdio tool is started. That child only calls exec.
os.environ["GRPC_ENABLE_FORK_SUPPORT"] = "0"

import grpc

# Its Python layer logs malformed requests, which would let an unauthenticated caller fill the disk.
logging.getLogger("grpc").setLevel(logging.CRITICAL)

__all__ = ["grpc"]

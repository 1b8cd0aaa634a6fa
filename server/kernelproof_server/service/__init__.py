"""The gRPC service: everything between a socket and the engine. node.py puts it together."""

"""The engine that runs and verifies ops, and the gRPC service around it. Nothing here is public API."""

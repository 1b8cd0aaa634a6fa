"""The gRPC transport. It is imported on first use: gRPC is slow to load, and the embedded engine does not need it."""

from .transport import GrpcTransport

__all__ = ["GrpcTransport"]

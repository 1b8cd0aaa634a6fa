"""The codec between our types and the messages of kernelproof.v1. It does no I/O, and both sides use it."""

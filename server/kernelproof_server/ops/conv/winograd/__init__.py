"""Recognises Winograd and FFT convolution, the `allow` kind `transform`."""

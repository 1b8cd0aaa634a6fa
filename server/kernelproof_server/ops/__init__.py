"""Each op's reference, mistakes and GPU reference. None of them shares code with the kernels that it judges."""

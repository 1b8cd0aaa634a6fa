"""Works on large host arrays: tiles, threads, 16-bit floats and quick picks."""

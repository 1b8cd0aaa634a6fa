"""A module for each command. Their imports at the top are light, so that --help is quick."""

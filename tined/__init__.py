"""The daemon: the single writer of every repository that it serves. Internal."""

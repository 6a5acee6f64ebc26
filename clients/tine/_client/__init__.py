"""Reaching the daemon: finding it, starting it, and surviving its restarts."""

"""The process: sockets, scheduling and requests."""

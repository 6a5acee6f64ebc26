"""One repository as a state machine. Synchronous: the daemon package does the scheduling."""

"""Names inside a repository that clients rely on as well as the daemon."""

STORE = ".tine"
CONFIG = "config.json"
PRIVATE = "tined"
ADDRESS = f"{PRIVATE}/address"
"""While a daemon owns the repository: its socket path and LF."""

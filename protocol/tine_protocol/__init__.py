"""What the daemon and its clients agree on. Pure: no sockets and no disks. Internal."""

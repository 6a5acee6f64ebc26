"""From what an agent hands over to what the daemon stores."""

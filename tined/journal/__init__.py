"""What is durable before it reaches the standard layout, and the feed that outlives it."""

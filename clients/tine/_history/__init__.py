"""Reading history. Queries run here, in the client, so that none can delay the writer."""

"""The search index. It holds nothing that cannot be rebuilt, and is never on the commit path."""

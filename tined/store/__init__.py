"""The standard `.tine/` layout, as opentine reads and writes it."""

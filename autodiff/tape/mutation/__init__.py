"""Views and writes. Start with `indexing`."""

"""Recording one call: its operations, and everything that it read from outside."""

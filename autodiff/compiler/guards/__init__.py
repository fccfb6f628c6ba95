"""What a recording assumed of its arguments and of captured state, and the checks of that."""

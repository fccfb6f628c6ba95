"""Memory: the settings that a tape needs, and freeing values during the backward pass."""

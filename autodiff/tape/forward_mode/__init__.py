"""Forward mode, for one direction or many at once.

`tangents` is the pass itself, and `streaming` runs it while the function still does, so that `jvp`
keeps no tape. `batching` applies a primitive to many directions or examples, and `versions` lets
a pass write in place.
"""

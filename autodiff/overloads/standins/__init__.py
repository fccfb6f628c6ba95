"""Stand-ins: objects that take the place of an array type which cannot hold a Tensor.

A Tensor behaves as a plain array, so it cannot replace a subclass of ndarray or a pandas Series.
When one of those meets a watched value, a stand-in replaces it. `base` has what all share.
`subclasses` serves every subclass of ndarray, np.matrix and masked arrays included, by following
the class's own methods.
"""

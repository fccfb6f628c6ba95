"""Stand-ins: objects that take the place of an array type which cannot hold a Tensor.

A Tensor behaves as a plain array, so it cannot replace a subclass of ndarray. When one of those
meets a watched value, a stand-in replaces it. `subclasses` serves them all, np.matrix and masked
arrays included, by following the class's own methods. `base` finds and makes stand-ins. Those for
pandas are in `overloads.pandas`.
"""

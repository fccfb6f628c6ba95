"""Stand-ins for arrays that cannot hold a Tensor: subclasses of ndarray, and pandas Series.

A Tensor behaves as a plain array, so it cannot take their place. When one of them meets a watched
value, a StandIn does. Those for np.matrix, masked arrays and Series imitate the common operations,
and refuse the others by name. `subclasses` serves any other subclass by following its methods.
Start with `base`.
"""

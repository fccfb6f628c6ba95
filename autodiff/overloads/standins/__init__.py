"""Arrays with an arithmetic of their own: np.matrix, masked arrays and pandas Series.

A Tensor behaves as a plain array, so it cannot take their place. When one of them meets a watched
value, a StandIn does. It offers the common operations, and refuses the others by name. Start with
`base`.
"""

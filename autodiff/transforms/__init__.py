"""The transforms: `grad` and its relatives, and derivatives that the user defines.

`evaluation` calls a function under a tape, `probing` settles that call's doubts, and `derivatives`
asks the tape's Linearization for the answer. `sparse` serves sparse matrices, and `vmap` batches.
`blocks` serves `custom_gradient` and `recompute`.
"""

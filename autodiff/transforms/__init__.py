"""The transforms: `grad` and its relatives, and derivatives that the user defines.

`evaluation` calls a function under a tape, `probing` settles that call's doubts, and `derivatives`
asks the tape's Linearization for the answer. `blocks` serves `custom_gradient` and `recompute`.
"""

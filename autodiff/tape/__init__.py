"""The tape engine. Read it in this order:

`node` (a value as tapes know it), `tensor` (a value as user code holds it), `forward` (running
and recording an operation), `recording` (what a GradientTape keeps), `backward` (the walk), and
`gradient_tape` (the public face). `indexing` and `adoption` add mutation; `variable` adds state.
`walker` says what the user's objects hold. `ties` and `doubts` notice dependence through a test.
`direct` and `elementwise` are short ways through the two passes, for speed alone. The
busiest modules import `ndarray` by name, since Python cannot cache a lookup in `np`.
"""

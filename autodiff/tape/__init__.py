"""The tape engine. Read it in this order:

`node` (a value as tapes know it), `tensor` (a value as user code holds it), `forward` (running
and recording an operation), `recording` (what a GradientTape keeps), `backward` (the walk), and
`gradient_tape` (the public face). `writes` and `adoption` add mutation; `variable` adds state.
"""

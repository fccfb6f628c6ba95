"""Staged loops: under `jit`, a Python loop becomes one operation that runs as native code.

Start with `stager`, which `follow.loops` calls when an iteration is about to begin.

1. `frontend/` interprets the loop's syntax tree on abstract values, and builds the `ir`.
2. `passes/` simplify that, and derive its tangent, its backward pass and its checks for doubts.
3. `native/` emits machine code, and runs it within a budget of memory.
4. `plans` finds the results, and `handover` gives them to the frame and the objects outside.

`staged` takes one loop through these steps. `policy` says when that pays, `trial` spares short
loops the question, and `gradients.rules.loops` has the operation and its rules.
"""

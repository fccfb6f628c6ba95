"""The parts of run.py.

`contest` directs one `trial` for each of the `tools`, each in a process of its own, and holds
their answers on a `workload` against the `reference`. `report` prints the results.
"""

"""Random programs, run on the engine and on NumPy alone.

`programs` writes code with views and writes, which can reach a `world` and is judged by `oracle`.
`caches`, `outside` and `callbacks` write programs with state, each judged by its test file.
"""

"""Effects: what a call does besides returning, recorded so that each replay does it too.

Start at `journal`, which collects them during a recording, and `epilogue`, which makes them after
the last guard of a replay has passed.

    stores       changes to attributes, globals, cells and containers
    histories    lists that only grow, whose contents no guard has to compare
    tables       guards on pandas tables, and changes to them
    outputs      prints, log records, warnings and writes to streams
    texts        text made of traced values, for those to use
    sources      draws and clocks, which run among the kernels, since those need their numbers
    substitutes  what the function holds in the place of a history, such a text, or a date
    recipes      how a replay makes each Python value that an effect needs
"""

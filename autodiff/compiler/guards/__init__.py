"""What a recording assumed of its arguments and of captured state, and the checks of that.

Start with `captures`, which hears of each read from outside. `captured_state` and `objects`
describe what was read, `arguments` and `strided` do so for the arguments, and `check` generates the
function that tests it all. `effects` and `draws` say which calls a replay may leave out.
"""

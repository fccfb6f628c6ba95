"""The intermediate representations: a trace of operations, and the steps that they lower to."""

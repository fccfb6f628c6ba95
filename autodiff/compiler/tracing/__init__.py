"""The tracer, which turns the operations of one call into a trace. Start at `tracer.py`."""

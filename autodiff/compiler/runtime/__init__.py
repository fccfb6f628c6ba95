"""Memory, the table of kernel calls, and the native code that runs it."""

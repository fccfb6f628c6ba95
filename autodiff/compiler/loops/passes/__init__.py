"""Passes from one Procedure to another: simplification, both derivatives, and checks for doubts."""

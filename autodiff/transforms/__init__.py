"""`grad` and its relatives, and user-defined gradients: thin functions over the tape."""

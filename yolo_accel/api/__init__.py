"""`fit` and `resume`: training from a Python program, in processes that are not the program's own."""

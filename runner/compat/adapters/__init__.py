"""Functions of dlm 1.0 whose work is now done with other arguments, or in several places."""

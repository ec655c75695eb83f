"""Commands, run folders, and the processes that fill them."""

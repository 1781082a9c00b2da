"""Where the graphs run and where the kernels run, and how each is chosen."""

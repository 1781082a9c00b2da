"""Reading a model, its preprocessing and its labels, from a file, a hub or PyTorch."""

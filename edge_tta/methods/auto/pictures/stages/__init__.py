"""The stages of the imaging chain. Each has a way to imitate it, and one to measure it."""

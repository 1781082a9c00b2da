"""The learning step in `loop.py`, and the methods that run in it."""

"""Undoes a shift in a picture, before the network sees it. `restoration.py` is the start."""

"""`auto` on a fixed camera, which has its own past to learn from. `camera.py` is the start."""

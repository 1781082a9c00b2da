"""An NVIDIA GPU through its driver: memory, compiled code and replays."""

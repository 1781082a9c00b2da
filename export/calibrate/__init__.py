"""What export measures on clean images."""

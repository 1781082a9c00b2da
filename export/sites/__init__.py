"""Finding the layers that adapt, and feeding them the affine."""

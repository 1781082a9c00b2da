"""What every method is made from: theta, the scorer, sums of gradients, health and state."""

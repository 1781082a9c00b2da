"""Writing the backward and moments graphs, and planning what the forward graph saves for them."""

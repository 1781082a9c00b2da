"""What can be told of pictures, and done to them, without a network."""

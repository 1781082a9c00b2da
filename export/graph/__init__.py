"""The builder, and the other tools that passes share."""

"""The gradient rules: one function for each operator, and the table that lists them."""

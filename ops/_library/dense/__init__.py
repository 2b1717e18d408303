"""Matrix products, and operators that work row by row."""

"""Parameters: how they start, what is known of them, and how scopes share them."""

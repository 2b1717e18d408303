"""Parameter updates, and the iteration counter and learning rate that drive them."""

"""The operators of Detectron: proposing, decoding and suppressing boxes, and pooling or resizing what lies in them."""

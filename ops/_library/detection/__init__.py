"""The operators of Detectron: proposing, decoding and suppressing boxes, pooling what lies in them, and its losses."""

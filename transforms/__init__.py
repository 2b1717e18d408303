"""Graph in, graph out: the versioned view of a NetDef, shape inference and autodiff."""

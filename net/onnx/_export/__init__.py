"""NetDefs to ONNX. `walk` goes through a net, and a rule from `families` emits each operator's nodes."""

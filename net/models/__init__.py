"""Standard networks, with Caffe2's blob names and graphs, so that its checkpoints load."""

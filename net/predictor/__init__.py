"""Exporting trained nets, under the names of `caffe2.python.predictor`."""

"""What Caffe2 kept of Caffe 1: the values of `legacy_pad`, and a data set's record."""

from netbrew.proto._schema.caffe2_legacy_pb2 import *

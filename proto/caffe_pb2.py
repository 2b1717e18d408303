"""Caffe 1's messages for nets and weights. It stands where `caffe.proto.caffe_pb2` stood."""

from netbrew.proto._schema.caffe_pb2 import *

"""The messages and enums of caffe.proto."""

from netbrew.proto._pool import members_of as _members_of

globals().update(_members_of(__name__))

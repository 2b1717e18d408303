"""What users import. It stands where `caffe2.python` stood."""

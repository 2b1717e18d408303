"""The .proto files, and the descriptors and type stubs that `make schema` generates from them."""

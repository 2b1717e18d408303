"""The .proto files and the code that `make schema` generates from them."""

"""Reading batches of images from a database: decoding, cropping and normalising them ahead of the net."""

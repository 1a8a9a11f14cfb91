"""Point clouds and the boxes that hold them."""

"""Dense matching of two images."""

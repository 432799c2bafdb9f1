"""Video and image files to and from uint8 RGB arrays."""

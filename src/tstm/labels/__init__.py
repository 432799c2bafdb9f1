"""Where the segmenter's labels come from, one file each."""

"""The ConvLSTM segmenter, its losses and its training."""

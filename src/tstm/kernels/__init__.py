"""CPU kernels in C for the paper's networks. PyTorch's operators stand in where they cannot run."""

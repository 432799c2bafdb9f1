"""CPU kernels in C. `accelerate` puts them into networks, which know nothing of them."""

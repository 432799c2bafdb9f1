"""Speed and memory, measured beside a plain implementation of the paper."""

"""The benchmarks, and users' own environments, behind one Gymnasium interface."""

"""Many runs from one small file, on Dask. Each run is a `tstm train` in a process of its own."""

"""A file for each library that the checker follows. Every file here is loaded; see `registry.py`."""

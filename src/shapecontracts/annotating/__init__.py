"""From the calls of a running program to the shape hints in its source."""

"""A class for each kind of value. Each answers for its own attributes, calls, items and iteration."""

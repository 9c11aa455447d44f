"""The shape at each span of the source, in the user's own names."""

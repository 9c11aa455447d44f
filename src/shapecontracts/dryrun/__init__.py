"""Runs of a model on a throwaway copy, to learn its sizes."""

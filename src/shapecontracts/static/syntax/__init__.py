"""Walks statements, expressions and calls."""

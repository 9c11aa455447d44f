"""Looks on while the program runs, and keeps a bounded record of its calls."""

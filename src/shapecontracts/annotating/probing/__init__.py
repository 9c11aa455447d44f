"""Calls a function again at other sizes, to learn which sizes are free and which follow others."""

"""Finds shape bugs by interpreting source on fake tensors. The user's code is never imported or run."""

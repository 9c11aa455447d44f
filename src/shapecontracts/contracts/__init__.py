"""Checks at run time: `contract`, `attach`, `expect` and the modes."""

"""Watches operations, follows the names of axes, and explains what torch refuses or wrongly allows."""

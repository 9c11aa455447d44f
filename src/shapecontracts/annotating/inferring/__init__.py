"""From rows of sizes to axes, and their names."""

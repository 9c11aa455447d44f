"""What fits each kind of operation, and the edit that mends a misfit."""

"""Which sizes of its inputs a model takes."""

"""The language server. Only this package needs pygls."""

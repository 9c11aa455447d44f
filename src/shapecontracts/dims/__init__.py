"""The dimension notation: parse it, match shapes against it, print it. No torch here."""

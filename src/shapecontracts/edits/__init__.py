"""From a candidate to spans of source, and from those to a diff or a changed file. No torch here."""

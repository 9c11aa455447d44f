"""What went wrong and where: the record, its text and the exceptions that carry it. No torch here."""

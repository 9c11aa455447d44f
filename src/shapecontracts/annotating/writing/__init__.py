"""From named axes to edits of the source."""

"""Making a buffer again from what it stored."""

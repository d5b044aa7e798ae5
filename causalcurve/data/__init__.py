"""The rows that methods work on, by role and in chunks, and the treatment."""

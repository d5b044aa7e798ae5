"""The small types that every other part shares."""

"""What is asked of the mean outcome, as maps of an `Estimate`."""

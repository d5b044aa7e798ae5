"""Units observed over periods, and the parts of a difference in differences."""

"""Models of the outcome and of the dose, on shared folds, and the diagnostics that rest on them."""

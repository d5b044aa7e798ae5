"""The default learner: sparse spline models, smooth in the dose, combined by held-out loss."""

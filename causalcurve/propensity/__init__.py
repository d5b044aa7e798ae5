"""Models of the dose given the covariates: the generalised propensity score."""

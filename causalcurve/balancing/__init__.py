"""Balance constraints, and the solvers that turn them into weights."""

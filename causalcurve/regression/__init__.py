"""Penalised regression on splines. It knows nothing of causality."""

"""Explanations, importances and the baselines that a fit has to beat."""

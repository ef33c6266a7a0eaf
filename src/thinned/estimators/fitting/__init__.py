"""The stages of a fit. `pipeline.py` runs them in order."""

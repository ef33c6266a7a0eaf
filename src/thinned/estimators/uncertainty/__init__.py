"""Intervals, sets, and what tells that a row or a target is unusual."""

"""From the formats of earlier releases to today's. No code outside this package knows the earlier ones.

`models` and `estimators` are apart, so that loading a `Model` does not import pandas.
"""

"""What the report of a fit and that of a study share: `page` for HTML and style, and `plots` for figures."""

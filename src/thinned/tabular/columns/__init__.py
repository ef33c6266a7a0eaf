"""Each kind of column is a subclass of `ColumnSpec`, which recognises and parses its cells."""

"""What a column holds, and how its cells are parsed: one subclass of `ColumnSpec` for each kind."""

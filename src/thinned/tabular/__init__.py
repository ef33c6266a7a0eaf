"""From files and columns to the numbers that a network takes."""

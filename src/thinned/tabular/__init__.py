"""Turn files and frames into the numeric inputs of a network."""

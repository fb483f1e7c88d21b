"""How a feed differs from the rows that a model was trained on, in figures and in words."""

"""States that add up over batches of rows, and the figures, verdicts and checks drawn from them."""

"""Names, numbers, keys, labels and gates, as people type them."""

"""What a model keeps of its training rows, for reasons, drift and warnings later on."""

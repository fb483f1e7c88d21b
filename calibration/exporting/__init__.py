"""A model for other systems: an ONNX graph, or an MLflow folder."""

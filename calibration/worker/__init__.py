"""What a Python worker runs. Nothing here imports Spark or a training library."""

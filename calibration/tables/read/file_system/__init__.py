"""The checks of an input that need its file system, and not only Spark."""

"""The pictures of the report and of the history, and the small tables that they are drawn from."""

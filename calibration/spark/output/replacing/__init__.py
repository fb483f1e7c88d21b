"""Write aside, and then put the new files in place of a folder's old ones."""

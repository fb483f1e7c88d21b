"""Everything that imports pyspark: sessions and columns here, and a folder for each job."""

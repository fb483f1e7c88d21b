"""Tables on a disk, HDFS or S3, and in a catalog, Delta or Iceberg: read/ and publish/."""

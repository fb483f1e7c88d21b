"""The commands: settings in, tables and files out."""

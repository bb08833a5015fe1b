"""Conservation laws."""

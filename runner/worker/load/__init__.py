"""Put a model under MLPerf LoadGen's load."""

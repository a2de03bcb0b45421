"""Drive a decoder with a key-value cache. The host's reference uses the same loop."""

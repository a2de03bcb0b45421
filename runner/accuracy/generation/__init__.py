"""What a decoder takes and gives, and how near a generation must be to its reference."""

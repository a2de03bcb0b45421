"""Check a model layer by layer, each on the reference's inputs, so that no error travels."""

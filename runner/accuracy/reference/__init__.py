"""Make the trusted outputs for a model's inputs, in a child process, and cache them."""

"""Choose the shapes and values of a model's inputs, or read those that the user stored."""

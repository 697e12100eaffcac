"""What can be told of a model's answers without labels."""

"""The ways in: built-in ops, declared ops, model files and saved tensors. Each ends as a Loaded."""

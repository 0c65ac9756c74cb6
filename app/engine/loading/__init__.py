"""Each way in, ending in a call: built-in ops, declared ops, model files, Python objects and saved tensors."""

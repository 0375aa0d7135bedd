"""Write a learned policy for a machine that has no rcai: as C, ONNX or NumPy arrays. Nothing here starts JAX."""

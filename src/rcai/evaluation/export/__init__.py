"""Write a learned policy for a machine that has no rcai: as ONNX, or as C. Nothing here starts JAX."""

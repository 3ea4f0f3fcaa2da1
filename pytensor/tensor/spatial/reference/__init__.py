"""Plain kernels over an array namespace. NumPy, PyTorch and MLX all run these."""

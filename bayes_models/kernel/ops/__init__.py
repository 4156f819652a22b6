"""PyTensor operations that call compiled code."""

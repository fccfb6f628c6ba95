"""Between Tensors and plain values: operands going in, numbers and text coming out."""

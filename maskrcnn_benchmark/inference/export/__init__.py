"""A model for use elsewhere: a slim folder with its card, and ONNX graphs."""

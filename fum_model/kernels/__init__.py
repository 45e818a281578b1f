"""Compiled CPU forms of a few tensor operations. They know nothing of the model."""

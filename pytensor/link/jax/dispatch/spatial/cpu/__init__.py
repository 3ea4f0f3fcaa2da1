"""Kernels that are shaped for XLA's CPU compiler.

A platform that has no folder, such as a TPU, borrows those of pooling and resizing.
"""

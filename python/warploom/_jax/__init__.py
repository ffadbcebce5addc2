"""Kernel calls while JAX traces."""

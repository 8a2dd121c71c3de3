"""Solvers over an objective, and the pure entry point."""

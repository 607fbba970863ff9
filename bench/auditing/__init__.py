"""Stronger attacks, and checks for masked gradients."""

"""Forests in one neutral form, and the kernel that runs them."""

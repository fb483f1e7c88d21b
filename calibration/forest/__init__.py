"""Forests in one neutral form, the kernel that runs them, and one converter per library."""

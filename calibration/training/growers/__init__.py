"""Grow forests: one file for each library, with its defaults and its way to fit."""

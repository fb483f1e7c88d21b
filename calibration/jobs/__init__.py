"""One module for each command: its options, and a `run` that takes its steps in order.

The public functions in api.py use the same options and steps. The other modules here are steps that
several commands share.

The command line reads every command's options, so a command imports what is slow to load, such as
scikit-learn and matplotlib, only when it runs.
"""

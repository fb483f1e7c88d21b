"""A *refresh* keeps a model's forest and calibrator, and follows the outcomes that came later.

model.py has the steps, fitting.py sets a new refresh against the parent, trials.py chooses how to
fit it, and regression.py fits it.
"""

"""The checks `seen` and `inputs`, for a forest that another library has fitted.

Such a forest comes with no sketch of its rows and no baseline. But its leaves remember how many
training rows reached them, and their values say what those rows' labels were. replay.py runs the
given rows through some of its trees. seen.py fails where they fit that memory too well, and
inputs.py where they fit it far better once one slip is undone.
"""

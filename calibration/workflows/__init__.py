"""The steps of train, calibrate, score and evaluate, which the functions and the commands share."""

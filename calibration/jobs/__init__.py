"""train, calibrate, score, publish, evaluate and history, for the commands and functions alike."""

"""One Gaussian over all the coefficients of a model that is linear given a few hyperparameters."""

"""Side information: the rows' covariates and the labels' features."""

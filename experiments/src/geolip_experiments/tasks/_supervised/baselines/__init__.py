"""The predictors that are fitted without a training loop, and ensembles of any predictors."""

"""From an optimum to estimates, uncertainty, measures of fit and predictions."""

"""Files to arrays, shared by training and prediction. Nothing here needs torch."""

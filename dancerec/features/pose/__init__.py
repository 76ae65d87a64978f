"""People's joints: the estimators, and the two features that store them."""

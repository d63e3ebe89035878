"""Code in a `routines` package is traced as the user's is, so its loops run at run time."""

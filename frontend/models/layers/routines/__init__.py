"""Traced as the user's code is, so its loops run at run time."""

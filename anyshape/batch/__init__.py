"""`anyshape batch`: compiles every model of a repository, and rebuilds only what changed."""

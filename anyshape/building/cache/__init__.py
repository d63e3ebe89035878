"""Where builds are kept: a folder, or a bucket that several servers share."""

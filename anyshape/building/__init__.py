"""From IR to code on this machine: options, keys and caches. The compile server builds on it."""

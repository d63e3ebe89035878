def total(x, axis):
    return x.sum(axis)

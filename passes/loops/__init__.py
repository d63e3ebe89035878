"""The loop level: transformations of loop nests, and the scheduler that chooses among them."""

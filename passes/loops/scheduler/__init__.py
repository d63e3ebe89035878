"""The choices: where each transformation pays, by the cost model and the machine."""

"""Each changes a nest in one way, if the analysis allows it. None asks whether that pays."""

"""The stages of a training run. `pipeline.train_generation` runs them in order."""

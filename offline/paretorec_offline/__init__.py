"""The command line and background jobs: import, export, training and evaluation."""

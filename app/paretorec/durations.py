"""Units of time, which are seconds everywhere else."""

SECONDS_PER_DAY = 86_400

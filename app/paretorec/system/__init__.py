"""System resources: CPUs, disk space and a directory for compiled kernels."""

"""Live experiments: assignment, statistics, adaptive allocation, planning and reports."""

"""The search for Pareto-efficient hybrids, and quality indicators for fronts. Every objective is maximised."""

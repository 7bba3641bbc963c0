"""The experiment of Mitrevski et al., section 5."""

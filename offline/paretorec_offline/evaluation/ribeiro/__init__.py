"""The experiment of Ribeiro et al., section 5."""

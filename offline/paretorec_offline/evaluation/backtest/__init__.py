"""`paretorec evaluate backtest`: trains on the earlier part of a file, and replays the later part beside baselines."""

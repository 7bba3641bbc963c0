"""The serving application. Training and the command line are in `paretorec_offline`."""

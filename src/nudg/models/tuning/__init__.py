"""The ways of tuning a backbone: the contract in `tuning.py`, then one a file."""

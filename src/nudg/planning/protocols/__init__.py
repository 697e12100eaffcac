"""The protocols: the contract in `protocol.py`, then one a file."""

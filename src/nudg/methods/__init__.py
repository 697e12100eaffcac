"""The training methods: the contract in `method.py`, then one idea a file."""

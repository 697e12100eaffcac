"""One run: its settings, the loop, checkpoints, evaluation and the folder that it leaves."""

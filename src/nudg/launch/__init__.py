"""Many trainings at once, on this machine or on Slurm."""

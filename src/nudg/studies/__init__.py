"""Many runs as one study: comparisons and their statistics, the probe, and the simulations."""

"""Many runs as one study: a comparison, a fit, the probe, and the simulations."""

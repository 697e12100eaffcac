"""The runs of `nudg compare`."""

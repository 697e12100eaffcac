"""The runs of `nudg fit`, its choice and its estimate."""

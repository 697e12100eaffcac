"""From finished runs to figures and verdicts. It needs no torch."""

"""How far sampling error moves an accuracy that was measured on a sample."""

# Chance exceeds so many standard errors one time in twenty.
ONE_SIDED_5_PERCENT = 1.645


def accuracy_variance(accuracy: float, examples: int) -> float:
    """The binomial variance. One imagined hit and one miss keep a few examples at 100% from seeming sure.

    >>> accuracy_variance(1.0, 2)
    0.09375
    """
    share = (accuracy * examples + 1) / (examples + 2)
    return share * (1 - share) / examples

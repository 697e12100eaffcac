"""Notice when a penalty has destroyed the model rather than regularised it."""

from collections.abc import Sequence

from nudg.runs.documents import Record
from nudg.settings import RunSettings


def collapse_warning(records: Sequence[Record], chance: float, settings: RunSettings) -> str | None:
    """A network can lower the penalty by shrinking its features, until they carry nothing.

    That shows as features at a fraction of their size, with an accuracy that is near chance or has lost
    half of its lead over chance.
    """
    latest = records[-1]
    if latest["validation_accuracy"] is None:
        return None
    accuracy, best = latest["validation_accuracy"], max(record["validation_accuracy"] for record in records)
    largest = max(record["feature_norm"] for record in records)
    has_shrunk = latest["feature_norm"] <= largest / 2
    has_fallen = accuracy - chance <= max(0.03, (best - chance) / 2)
    if not (has_shrunk and has_fallen):
        return None
    under, advice = "", "Lower the weight of the method's own penalty, or --lr."
    if settings.nu and latest["step"] > settings.nu_delay:
        under = " under NU"
        advice = f"Lower --nu, to {settings.nu / 10:g} for a start, and any other penalty's weight."
    return (
        f"The features collapsed{under}: by step {latest['step']} their norm fell from {largest:.3g} to "
        f"{latest['feature_norm']:.3g}, and validation accuracy is {accuracy:.1%} (best {best:.1%}, chance "
        f"{chance:.1%}). {advice}"
    )

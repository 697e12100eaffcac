"""Where a model went wrong on some examples: by class, by confusion, and one by one."""

from collections import Counter
from collections.abc import Sequence

from nudg.runs.class_figures import joined_tally
from nudg.runs.documents import Record

MOST_MISTAKES = 60


def joined_review(parts: Sequence[Record]) -> Record:
    """Each part has `classes`, `confusions` and `mistakes`, as a held-out source's record does."""
    confusions: Counter[tuple[str, str]] = Counter()
    for part in parts:
        confusions.update({(true, said): count for true, said, count in part["confusions"]})
    mistakes = sorted(
        (each for part in parts for each in part["mistakes"]), key=lambda each: -each["confidence"]
    )
    return {
        "classes": joined_tally([part["classes"] for part in parts]),
        "confusions": [(*pair, count) for pair, count in confusions.most_common()],
        "mistakes": mistakes[:MOST_MISTAKES],
    }

"""What a result says in words of the data behind its figures."""

from collections.abc import Iterator

import numpy as np

from nudg.data.catalog import Catalog
from nudg.data.listing import Rows
from nudg.data.spelling import some_of
from nudg.data.splits import POOLED_VALIDATION, VALIDATION, Splits, union
from nudg.runs.class_figures import majority_warnings
from nudg.runs.documents import Record

_POOR, _MUCH_SHRUNK = 0.85, 4


def data_notes(result: Record, splits: Splits, catalog: Catalog) -> Iterator[str]:
    """What the run did about small domains, leaks and rare classes."""
    noun, validated = catalog.form.noun, catalog.table["label"].iloc[union(splits.validation)]
    if splits.validation and (unmeasured := set(splits.classes) - set(validated)):
        yield f"No {noun} of {some_of(unmeasured)} validated, so the validation figures say nothing of those."
    if not splits.validation:
        yield (
            f"No class has a second {noun} to spare, so all of them trained, and none validated. Nothing has "
            "measured this model, and its confidences are not calibrated."
        )
    elif POOLED_VALIDATION not in splits.validation and (
        small := splits.train.keys() - splits.validation.keys()
    ):
        yield f"All of {some_of(small)} trained. Validation was on {some_of(splits.validation)}."
    for name, count in splits.left_out.items():
        yield f"{count:,} {noun}s of {name} are not scored: the model learnt from their copies or subjects."
    if splits.withheld:
        yield f"{splits.withheld:,} {noun}s did not train, so that their copies or subjects could be scored."
    if rare := result["rare_classes"]:
        yield (
            f"The model was trained and chosen to find the rare classes {some_of(rare)}, at some cost in "
            "plain accuracy. --set favour_rare=false undoes that."
        )


def figure_warnings(result: Record, noun: str) -> Iterator[str]:
    for name, count in result["leaks"].items():
        yield (
            f"The split leaks, but is kept as it was published or begun: {count:,} {noun}s of {name} "
            "have a copy or a subject that the model learnt from, which flatters their accuracy."
        )
    scored = {
        VALIDATION: result["validation"],
        **result["targets"],
        "held-out sources": result.get("estimate"),
    }
    for name, figures in scored.items():
        yield from majority_warnings(name, figures)


def shrinking_warnings(result: Record, catalog: Catalog, rows: Rows, image_size: int) -> Iterator[str]:
    """A poor score on images that were shrunk a lot. A speck or a hairline crack does not survive that."""
    accuracy = (result["validation"] or {}).get("balanced_accuracy", 1)
    if catalog.form.is_images and accuracy < _POOR:
        side = np.median(catalog.sizes[rows].max(1))
        if side >= _MUCH_SHRUNK * image_size:
            yield (
                f"Images of about {side:,.0f} px were shrunk to {image_size}, which blurs away what is under "
                f"{side / image_size:.0f} px across. If the classes differ in such detail, that may be why "
                f"the balanced accuracy on validation is {accuracy:.0%}. Crop the images to the part that "
                "matters, cut them into tiles, or raise --image-size."
            )

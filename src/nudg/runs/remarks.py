"""What a result says in words of the data behind its figures."""

from collections.abc import Iterator

from nudg.data.catalog import Catalog
from nudg.data.spelling import some_of
from nudg.data.splits import POOLED_VALIDATION, VALIDATION, Splits, union
from nudg.runs.class_figures import majority_warnings
from nudg.runs.documents import Record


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

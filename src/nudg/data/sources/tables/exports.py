"""The two exports whose records do not say what they mean by themselves: COCO's and Label Studio's."""

from collections.abc import Mapping
from typing import Any

# Between the levels of a taxonomy.
BRANCH = " › "


def coco_images(content: Mapping[str, Any]) -> list[dict[str, Any]]:
    names = {category["id"]: category["name"] for category in content["categories"]}
    labels: dict[str, set[str]] = {}
    for annotation in content["annotations"]:
        labels.setdefault(annotation["image_id"], set()).add(names[annotation["category_id"]])
    return [image | {"label": sorted(labels.get(image["id"], ()))} for image in content["images"]]


def label_studio_votes(tasks: list[Any]) -> list[dict[str, Any]]:
    """A record for each annotation that counts, with a key for each control. Other lists give none."""
    if not all(isinstance(task, dict) and {"data", "annotations"} <= task.keys() for task in tasks):
        return []
    votes = []
    for task in tasks:
        done = [each for each in task["annotations"] if not each.get("was_cancelled")]
        done = [each for each in done if each.get("ground_truth")] or done
        votes += [(task, number, each["result"]) for number, each in enumerate(done or [{"result": []}])]
    # A relation has no value. The labels of regions serve only where nobody chose one for the image.
    has_choices = any(chosen_in(result.get("value", {})) for *_, results in votes for result in results)
    answers = [_answers(results, of_regions=not has_choices) for *_, results in votes]
    has_one_control = len({control for each in answers for control in each}) < 2
    return [
        task["data"] | {"annotator": number} | ({"label": [*each.values()]} if has_one_control else each)
        for (task, number, _), each in zip(votes, answers, strict=True)
    ]


def _answers(results: list[Any], *, of_regions: bool) -> dict[str, list[str]]:
    answers: dict[str, list[str]] = {}
    for result in results:
        value = result.get("value", {})
        regions = [label for key in value if key.endswith("labels") for label in value[key]]
        if labels := regions if of_regions else chosen_in(value):
            answers.setdefault(result.get("from_name", "label"), []).extend(sorted(labels))
    return answers


def chosen_in(value: Mapping[str, Any]) -> list[str]:
    """The answer to one of Label Studio's controls, which its CSV and short JSON hold in this form too."""
    return (
        [*value.get("choices", ()), *map(BRANCH.join, value.get("taxonomy", ()))] if _is_answer(value) else []
    )


def _is_answer(value: Mapping[str, Any]) -> bool:
    paths = value.get("taxonomy", [])
    are_paths = isinstance(paths, list) and all(isinstance(path, list) for path in paths)
    return are_paths and isinstance(value.get("choices", []), list)

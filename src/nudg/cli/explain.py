"""`nudg explain`."""

from functools import partial

from nudg.base.errors import UsageError
from nudg.base.progress import log
from nudg.cli.console import say, say_json
from nudg.cli.options import ModelAndInputs, Page, page_file
from nudg.data.cache.location import keep_page

_MOST_ON_A_PAGE = 300


def explain(given: ModelAndInputs, out: Page = None) -> None:
    """Write a page that shows, for each image, where the model looked."""
    from nudg.data.sources.unlabelled import find_images
    from nudg.models.image_classifier import ImageClassifier
    from nudg.models.saving import load
    from nudg.report.explanation_page import write_explanation_page

    out = page_file(out, "explanation.html", given.places)
    classifier = load(given.model, given.device, backbone=given.backbone)
    if not isinstance(classifier, ImageClassifier):
        raise UsageError(f"Heat maps need a model of images, and this one takes {classifier.form}.")
    found = [pair for path in given.paths for pair in find_images(path, given.path_column, given.image_root)]
    if not found:
        raise given.no_images()
    if (count := len(found)) > _MOST_ON_A_PAGE:
        log.warning("A page holds %d images, so it takes them evenly from the %d.", _MOST_ON_A_PAGE, count)
        found = [found[index * count // _MOST_ON_A_PAGE] for index in range(_MOST_ON_A_PAGE)]
    explained = classifier.explain([file for _, file in found])
    named = [(str(name), each) for (name, _), each in zip(found, explained, strict=True)]
    page = keep_page(out, f"explanations/{given.page_name}", partial(write_explanation_page, named))
    rows = [
        {"path": name, "label": each.label, "confidence": each.confidence, "error": each.error}
        for name, each in named
    ]
    for row in rows:
        if row["error"]:
            log.warning("%s: %s.", row["path"], row["error"])
    say_json({"predictions": rows, "report": page})
    if page:
        say(f"Where the model looked: {page}")

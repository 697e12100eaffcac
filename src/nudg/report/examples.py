"""A few training images of each class, for whoever labels a new site."""

from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from nudg.base.errors import UsageError
from nudg.base.files import read_document
from nudg.data.images.decoding import Encoded
from nudg.data.loading import DataSpec
from nudg.data.stored_listing import home_of_listing, stored_listings
from nudg.runs.documents import AdaptationDocument, SettingsDocument
from nudg.runs.file_names import ADAPTATION, SETTINGS

_EACH = 3
# A model may have been adapted from one that was adapted, and so on.
_MOST_ADAPTATIONS = 100


def training_examples(model: Path, classes: Collection[str]) -> dict[str, list[Encoded]]:
    """There are none unless the model is still in its run's folder, and that run's files are as they were."""
    run = model.resolve().parent
    with suppress(OSError, UsageError):
        for _ in range(_MOST_ADAPTATIONS):
            if (run / ADAPTATION).exists():
                run = Path(read_document(run / ADAPTATION, AdaptationDocument)["adapted_from"]).parent
        about = read_document(run / SETTINGS, SettingsDocument)["data"]
        spec = DataSpec.of(about["location"], **DataSpec.take_options(dict(about)))
        for stored in stored_listings(spec, [home_of_listing(run, about["fingerprint"])]):
            table = stored.listing.table.sample(frac=1, random_state=0)
            chosen = table[table["label"].isin(classes)].groupby("label").head(_EACH)
            return {name: [*map(stored.listing.fetch, own.index)] for name, own in chosen.groupby("label")}
    return {}

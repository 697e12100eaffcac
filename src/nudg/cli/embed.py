"""`nudg embed`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from nudg.base.errors import UsageError
from nudg.base.ownership import require_replaceable
from nudg.cli.console import say, say_json
from nudg.cli.options import Data, DataFlags, Device, pairs


def embed(
    data: Data,
    data_flags: DataFlags,
    out: Annotated[Path, Option(help="The .npz file to write.")],
    backbone: Annotated[
        str | None, Option(help="A timm name, hf:owner/name, a local folder, or FILE.py:NAME.")
    ] = None,
    model: Annotated[Path | None, Option(help="A trained model, whose features to take instead.")] = None,
    image_size: Annotated[int | None, Option(help="Side of the square that the backbone sees.")] = None,
    settings: Annotated[
        list[str] | None,
        Option("--set", help="Another setting of the backbone. Repeatable.", metavar="KEY=VALUE"),
    ] = None,
    unlabelled: Annotated[
        bool, Option("--unlabelled", help="Take every image, as `nudg predict` does, and write no labels.")
    ] = False,
    device: Device = "auto",
) -> None:
    """Write the features of the images to a file, which the other commands take as data."""
    import numpy as np

    from nudg.data.catalog import build_catalog
    from nudg.data.loading import DataSpec, checked_listing, refuse_output_inside, usable
    from nudg.data.sources.feature_file import write_feature_file
    from nudg.inputs.class_vectors import class_vectors
    from nudg.models.saving import load_with_cache
    from nudg.studies import embedding

    spec, out = DataSpec.of(data, **data_flags.arguments()), out.expanduser()
    if out.suffix.lower() != ".npz" or out.is_dir():
        raise UsageError(f"--out needs the name of a file that ends in .npz, which {out} is not.")
    refuse_output_inside(spec, out)
    require_replaceable(out)
    given = pairs("--set", settings) | ({"image_size": image_size} if image_size is not None else {})
    precision = str(given.pop("precision", "auto")) if model else ""
    if model and given:
        raise UsageError(f"A trained model has its own {min(given)}. Leave that out, or leave out --model.")
    if model:
        source = load_with_cache(model, device, backbone, precision)
    else:
        chosen = embedding.backbone_settings({"device": device, "backbone": backbone, **given})

    if unlabelled:
        listing = embedding.unlabelled_listing(Path(spec.location), spec.columns.get("path"), spec.image_root)
        benchmark = None
    else:
        try:
            listing, benchmark = checked_listing(spec)
        except UsageError as error:
            raise UsageError(f"{error}\nIf the images have no labels, add --unlabelled.") from error
    refuse_output_inside(spec, out, listing)
    catalog = usable(build_catalog(listing, benchmark), to_train=False)
    if model:
        features = embedding.model_features(catalog, source)
    else:
        features = embedding.backbone_reader(catalog, chosen)(np.arange(len(catalog)))
    if not np.isfinite(features).all():
        raise UsageError(
            "The network's output is not a finite number for some images, so nothing was written."
        )
    names = None if model or unlabelled else class_vectors(catalog, chosen, catalog.classes)
    write_feature_file(out, catalog, features, names)
    say_json({"file": out, "images": len(features), "width": features.shape[1]})
    say(f"Wrote {out}: {len(features):,} rows of {features.shape[1]:,} features.")

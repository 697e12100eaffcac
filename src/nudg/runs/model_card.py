"""The model card."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from nudg.base.escaping import markdown
from nudg.base.tables import Table, as_markdown
from nudg.data.spelling import some_of
from nudg.models.backbones.own import LIBRARY
from nudg.models.backbones.small import NO_BACKBONE
from nudg.models.classifier import BATCH_CAVEAT, Classifier
from nudg.planning.plan import Plan
from nudg.runs.headlines import accuracy_facts, describe_estimate, facts_beneath

_CLASSES_SHOWN = 100


def model_card(model: Classifier, plan: Plan, result: Mapping[str, Any], images: int) -> str:
    settings, backbone_config, form = plan.settings, model.backbone_config, model.form
    is_own, is_baseline = backbone_config.library == LIBRARY, plan.method.is_baseline
    backbone = Path(name).name if Path(name := backbone_config.name).is_absolute() else name
    more = len(model.classes) - _CLASSES_SHOWN
    facts = {
        "Data": f"{plan.outline.name}: {images:,} {form.noun}s from {some_of(plan.sources, 16)}",
        "Classes": ", ".join(model.classes[:_CLASSES_SHOWN]) + (f" and {more} more" if more > 0 else ""),
        "Backbone": f"{backbone}, {'frozen' if is_baseline else plan.tuning.description}",
        "Backbone's licence": backbone_config.licence or "not stated with its weights; check its source",
        "Recipe": f"{plan.method} under the {settings.protocol} protocol: {_training(plan)}",
        "Input": f"RGB, resized to {settings.image_size}×{settings.image_size}"
        if form.is_images
        else str(form),
    }
    if backbone_config.name == NO_BACKBONE:
        del facts["Backbone's licence"]
        facts["Backbone"] = f"none; {'the last layer' if is_baseline else 'an adapter'} reads the features"
    if result.get("prior"):
        facts["Class names"] = f"a prior for the last layer, at a weight of {result['prior']:g}"
    if plan.departures:
        facts["Departures from the protocol"] = "; ".join(plan.departures)
    figures = [*accuracy_facts(result)]
    if estimate := result.get("estimate"):
        figures += [("Expected on a new domain", describe_estimate(estimate)), *facts_beneath(estimate)]
    else:
        how = "" if "estimate" in result else "; `nudg fit` estimates it"
        figures.append(("Expected on a new domain", f"not estimated{how}"))
    limits = [
        "Validation accuracy is of the domains that it trained on, and overstates what a new one will give.",
        f"Every {form.noun} gets one of the classes above, even one that belongs to none of them, unless "
        "`predict` is given `--unknown-above`. `nudg monitor` judges new ones without their labels.",
    ]
    if is_own:
        limits.append("The folder holds weights but no code, so opening it takes the network as `backbone`.")
    if model.network.predicts_from_batch:
        limits.append(BATCH_CAVEAT)
    limits += map(markdown, [*result["warnings"], *result["notes"]])
    figures = [(name.replace("  ", "\N{EM SPACE}", 1), value) for name, value in figures]
    return "\n".join(
        [
            f"# Classifier for {markdown(plan.outline.name)}\n",
            "Trained with nudg. Label new data with `nudg predict THIS_FOLDER PATHS`, or",
            "`nudg.load(folder).predict(paths)` in Python.\n",
            as_markdown(Table("", ["", ""], [*facts.items()], text_columns=2)),
            "\n## Accuracy\n",
            as_markdown(Table("", ["", ""], figures, text_columns=2)),
            "\n## Limits\n",
            *(f"- {limit}" for limit in limits),
            "",
        ]
    )


def _training(plan: Plan) -> str:
    if plan.method.is_baseline:
        return "a last layer alone, which takes no training steps"
    settings = plan.settings
    return (
        f"{settings.steps} steps at rate {settings.lr:g}, {settings.batch_size} {plan.outline.form.noun}s a "
        f"domain, NU weight {settings.nu:g}"
    )

"""A run folder: whose it is, and the files in it."""

import importlib.metadata
import json
import platform
import re
from collections.abc import Iterable, Mapping
from functools import cache
from pathlib import Path
from typing import Any

from nudg.base.device import Compute
from nudg.base.errors import DamagedError, UsageError
from nudg.base.files import read_document, require_unused, write_document, write_text
from nudg.base.ownership import require_own_folder
from nudg.base.progress import log
from nudg.base.seeds import seed_hash
from nudg.data.catalog import Catalog
from nudg.data.stored_listing import home_of_listing, store_listing
from nudg.models.saving import CONFIG, WEIGHTS
from nudg.planning.plan import Plan
from nudg.runs.documents import FitDocument, Record, ResultDocument, SettingsDocument
from nudg.runs.file_names import CHECKPOINT, METRICS, MODEL, RESULT, SETTINGS

_OWN_NETWORK = ", or its code has. If they are drawn at random, give backbone= the function that makes it"


def slug(text: str) -> str:
    """A name as part of a folder's. Where characters are lost, a hash keeps different names apart."""
    safe = re.sub(r"[^A-Za-z0-9_.+-]+", "-", text).strip("-.")[:40]
    return safe if safe == text else f"{safe}-{seed_hash(text):08x}"[: len(safe) + 7].lstrip("-")


def default_folder(name: str, *distinguishing: object) -> Path:
    """The same folder for the same command, and another for another."""
    return Path("runs", f"{name}-{seed_hash(*distinguishing) % 16**6:06x}")


def has_progress(folder: Path) -> bool:
    """A run that never got as far as its first evaluation has nothing to protect."""
    return any((folder / name).exists() for name in (METRICS, CHECKPOINT, RESULT))


def require_own(folder: Path) -> None:
    """Refuse a folder where a run would replace someone else's files."""
    require_own_folder(folder, SETTINGS, SettingsDocument)
    if not is_finished(folder) and not _holds_own_model(folder):
        require_unused(folder / MODEL)


def require_own_fit(folder: Path, document: Path) -> None:
    """The same for a fit, which stores its `document` in a folder within, long before its final run."""
    require_own_folder(document.parent, document.name, FitDocument)
    if document.exists() and (folder / SETTINGS).exists():
        require_own(folder)
    elif document.exists() and not has_progress(folder):
        require_unused(folder / MODEL)
    else:
        require_unused(folder, apart_from=document.parent.name)


def _holds_own_model(folder: Path) -> bool:
    """A kill may have left one without its config, which is written last."""
    model = folder / MODEL
    if not (model / CONFIG).exists():
        return has_progress(folder) and (model / WEIGHTS).exists()
    try:
        return "network" in read_document(model / CONFIG)
    except DamagedError:
        return False


def reconcile(plan: Plan, catalog: Catalog, folder: Path) -> Plan:
    """Refuse a folder that holds another run. For this one, give the plan with its stored settings."""
    require_own(folder)
    if not has_progress(folder):
        return plan
    stored = read_document(folder / SETTINGS, SettingsDocument)
    inherited = stored_defaults(folder, stored, plan)
    refuse_other_data(folder, stored["data"], catalog)
    plan = plan.with_values(inherited) if inherited else plan
    if stored["weights"] and stored["weights"] != plan.weights:
        raise UsageError(
            f"{folder} holds a run from other weights: those of {plan.settings.backbone} have changed since "
            f"it began{_OWN_NETWORK if plan.own_backbone else ''}. Choose another --out."
        )
    return plan


def stored_defaults(folder: Path, stored: Mapping[str, Any], plan: Plan) -> dict[str, Any]:
    """The stored values of defaults that have changed between releases. Any other difference is refused."""
    # A plugin may have the name of a built-in method, which has no such code.
    before, now = ({"plugin_code": None} | each for each in (stored["settings"], plan.identity))
    changed = [name for name in now if name in before and before[name] != now[name]]
    defaults = (plan.settings.as_dict().keys() | plan.own.keys()) - plan.given - set(stored["given"])
    if now["precision"] == "auto":  # A run stores what that came to, and keeps to it.
        defaults.add("precision")
    if refused := [name for name in changed if name not in defaults]:
        found = "; ".join(f"{name} was {before[name]}, and is now {now[name]}" for name in refused)
        if "track_targets" in refused:
            found += " (--selection leave-one-out sets it)"
        raise UsageError(
            f"{folder} holds other settings: {found}. Choose another --out, or use the same ones."
        )
    return {name: before[name] for name in changed}


def refuse_other_data(folder: Path, stored: Mapping[str, Any], catalog: Catalog) -> None:
    if stored["fingerprint"] != catalog.fingerprint:
        raise UsageError(
            f"{folder} holds a run on other data: {stored['images']} {catalog.form.noun}s from "
            f"{stored['location']}. The {len(catalog)} given now differ in content, labels or order. "
            "Choose another --out."
        )


def describe_data(plan: Plan, catalog: Catalog) -> dict[str, Any]:
    return {
        "name": catalog.name,
        "benchmark": catalog.benchmark.name if catalog.benchmark else None,
        "kind": catalog.form.kind,
        **plan.data.stored(),
        "fingerprint": catalog.fingerprint,
        "images": len(catalog),
        "domains": list(plan.outline.possible_targets),
        "folds": list(plan.outline.folds),
    }


def claim(plan: Plan, catalog: Catalog, folder: Path, compute: Compute | None = None) -> None:
    """Only the process that trains knows its `compute`: a cluster's login node has other devices."""
    content: dict[str, Any] = {
        "settings": plan.identity,
        "given": sorted(plan.given),
        "departures": plan.departures,
        "plugins": plan.plugins.files,
        "data": describe_data(plan, catalog),
        "versions": _versions(),
    }
    if (folder / SETTINGS).exists():
        require_own(folder)
    if has_progress(folder):
        content = read_document(folder / SETTINGS, SettingsDocument)
    else:
        content["weights"] = plan.weights
    if compute:
        content["settings"] |= {"device": compute.device.type, "precision": compute.precision}
    if compute or not has_progress(folder):
        write_document(folder / SETTINGS, content)
        if home_of_listing(folder, catalog.fingerprint) == folder:
            store_listing(folder, plan.data, catalog)


def set_aside_damaged_result(folder: Path) -> None:
    """So that the run is done again."""
    try:
        if is_finished(folder):
            read_document(folder / RESULT, ResultDocument)
    except DamagedError as error:
        log.warning("%s That run is done again.", error)
        (folder / RESULT).replace(folder / f"{RESULT}.damaged")


def write_lines(path: Path, records: Iterable[Record]) -> None:
    """The whole file at once, so that a kill can neither tear a line nor repeat one on resume."""
    write_text(path, "".join(json.dumps(record, sort_keys=True) + "\n" for record in records))


def is_finished(folder: Path) -> bool:
    return (folder / RESULT).exists()


@cache
def _versions() -> dict[str, str]:
    libraries = ("nudg", "torch", "timm", "transformers", "numpy", "pillow")
    return {"python": platform.python_version()} | {
        name: importlib.metadata.version(name) for name in libraries
    }

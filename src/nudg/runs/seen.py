"""A run's record of the examples that its model learnt from."""

from pathlib import Path

import numpy as np

from nudg.data.catalog import Catalog
from nudg.data.splits import Splits, union
from nudg.models.seen import describe, store_seen
from nudg.planning.plan import Plan


def write_seen(model: Path, catalog: Catalog, splits: Splits, plan: Plan) -> None:
    """The validation examples only chose the model, unless its head was refitted on them."""
    rows = splits.source_rows
    trained = rows if plan.method_type.refits_head else union(splits.train)
    store_seen(model, describe(catalog, rows) | {"is_trained": np.isin(rows, trained)})

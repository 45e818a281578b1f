"""What the driver asks of the workers that rank. Only they load PyTorch and the model."""

from dataclasses import dataclass, field
from functools import lru_cache
from typing import TYPE_CHECKING

from pipelines import arrays
from pipelines.encoding import Batches
from pipelines.files import Location
from pipelines.settings import Settings

if TYPE_CHECKING:
    from pipelines.lists.lister import Lister

LISTS = (
    "user_id string, as_of timestamp, source string, article_ids array<string>, "
    "scores array<float>, size long, finite boolean, distinct boolean, history_key long, "
    "encoded boolean, vector binary"
)
POOLS = (
    "as_of timestamp, article_id string, shared boolean, views_24h long, clicks_24h long, "
    "statistics array<float>, fallback_rank float, fallback_score float"
)
POOL_ROWS_AT_ONCE = 10_000


@dataclass(frozen=True)
class Order:
    """What to rank with. Each worker builds one `Lister` for it."""

    catalogue: Location
    model: Location
    settings: Settings = field(hash=False)
    keep_vectors_of: int = 0  # the cut-off whose new user vectors are returned


def rank(order: Order, batches: Batches) -> Batches:
    for batch in batches:
        yield from _lister_for(order).lists(batch)


def describe_pools(order: Order, cutoffs: Batches) -> Batches:
    for batch in cutoffs:
        for as_of in arrays.to_micros(batch["as_of"]).tolist():
            yield from _lister_for(order).pool_table(as_of).to_batches(POOL_ROWS_AT_ONCE)


@lru_cache(maxsize=1)
def _lister_for(order: Order) -> "Lister":
    from pipelines.lists.lister import Lister

    return Lister(order)

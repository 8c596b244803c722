"""ROOT's TTree and RNTuple. Reads follow the file's own baskets and clusters, so nothing is unpacked twice."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import pairwise
from typing import Any

import awkward as ak
import numpy as np
import pyarrow as pa
import uproot

from gyrotrack.core.errors import GyrotrackError
from gyrotrack.io.formats.archives import File, packed_size, seekable
from gyrotrack.io.table.limits import check_unpacked
from gyrotrack.io.table.source import Table, Types, batch_rows, listing

BATCHES_PER_READ = 4  # uproot has a high cost per read
USUAL_TREE = "tree"


def open_root(file: File, name: str | None) -> Table:
    """The tree called `name`, or else the one called `tree` or the file's only one."""
    with _tree(file, name) as tree:
        columns, rows = list(_branches(tree)), tree.num_entries

    def read(types: Types, most: int) -> Iterator[pa.RecordBatch]:
        with _tree(file, name) as tree:
            branches = list(map(_branches(tree).get, types))
            size, edges = _layout(tree, branches)
            check_unpacked(size, packed_size(file))
            step = batch_rows(size / 8 / max(rows, 1), most)
            streams = [_steps(branch, own, step) for branch, own in zip(branches, edges, strict=True)]
            for arrays in zip(*streams, strict=True) if rows else ():
                yield pa.record_batch(list(arrays), list(types))

    return Table(columns, rows, read)


@contextmanager
def _tree(file: File, name: str | None) -> Iterator[Any]:
    with seekable(file) as stream:
        try:
            with uproot.open({stream: None}, array_cache=None) as root:
                names = root.keys(cycle=False, filter_classname=["TTree", "TNtuple*", "ROOT::RNTuple"])
                chosen = name or (names[0] if len(names) == 1 else USUAL_TREE)
                if chosen not in names:
                    raise GyrotrackError(f"has no tree {chosen}; choose with --tree from: {listing(names)}")
                yield root[chosen]
        except GyrotrackError:
            raise
        except Exception as error:  # a damaged file can make uproot raise anything
            raise GyrotrackError(
                f"unreadable ROOT file: {str(error)[:300] or type(error).__name__}"
            ) from error


def _branches(tree: Any) -> Mapping[str, Any]:
    return dict(tree.items(full_paths=not isinstance(tree, uproot.TTree)))


def _layout(tree: Any, branches: list[Any]) -> tuple[int, list[list[int]]]:
    """The unpacked size in bytes, and for each branch the entries at which it can be cut."""
    if isinstance(tree, uproot.TTree):
        return sum(branch.uncompressed_bytes for branch in branches), [b.entry_offsets for b in branches]
    values = sum(page.num_elements for cluster in tree.page_link_list for c in cluster for page in c.pages)
    edges = [*(cluster.num_first_entry for cluster in tree.cluster_summaries), tree.num_entries]
    return 4 * values, [edges] * len(branches)


def _steps(branch: Any, edges: list[int], step: int) -> Iterator[pa.Array]:
    """A branch, `step` entries at a time."""
    cuts, end = np.asarray(edges), edges[-1]
    cuts = np.unique(np.r_[cuts[np.searchsorted(cuts, np.arange(0, end, step * BATCHES_PER_READ))], end])
    rest = None
    for start, stop in pairwise(cuts.tolist()):
        values = ak.to_arrow(branch.array(entry_start=start, entry_stop=stop), extensionarray=False)
        values = pa.concat_arrays([rest, values]) if rest else values
        whole = len(values) if stop == end else len(values) - len(values) % step
        yield from (values[first : first + step] for first in range(0, whole, step))
        rest = values[whole:]

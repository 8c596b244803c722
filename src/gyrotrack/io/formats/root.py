"""ROOT's TTree and RNTuple. Reads follow the file's own baskets and clusters, so nothing is unpacked twice."""

from collections.abc import Iterator, Mapping, Sequence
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
USUAL_TREE = "tree"  # JetClass's, and ours
RNTUPLE_VALUE_BYTES = 4  # an RNTuple's pages state how many values they hold, and not how large these are
MESSAGE_CHARACTERS = 300  # of uproot's, which go on to dump the file's structure
# The tree of events, by the bookkeeping that lies beside it: podio's since and before version 0.16, and NanoAOD's.
_EVENT_TREES = {"podio_metadata": "events", "col_metadata": "events", "LuminosityBlocks": "Events"}
_TABLE_CLASSES = ["TTree", "TNtuple*", "ROOT::RNTuple"]


def open_root(file: File, name: str | None) -> Table:
    """The tree called `name`, or else the file's only one, podio's or NanoAOD's events, or the one called `tree`."""
    with _tree(file, name) as tree:
        columns = list(_branches(tree))
        rows = tree.num_entries

    def read(types: Types, most: int) -> Iterator[pa.RecordBatch]:
        if not rows:
            return
        with _tree(file, name) as tree:
            branches = list(map(_branches(tree).get, types))
            size = _unpacked_bytes(tree, branches)
            check_unpacked(size, packed_size(file))
            step = batch_rows(size / 8 / rows, most)
            streams = [_in_steps(branch, _boundaries(tree, branch), step) for branch in branches]
            for arrays in zip(*streams, strict=True):
                yield pa.record_batch(list(arrays), list(types))

    return Table(columns, rows, read)


@contextmanager
def _tree(file: File, name: str | None) -> Iterator[Any]:
    with seekable(file) as stream:
        try:
            with uproot.open({stream: None}, array_cache=None) as root:
                yield root[_chosen(root.keys(cycle=False, filter_classname=_TABLE_CLASSES), name)]
        except GyrotrackError:
            raise
        except Exception as error:  # a damaged file can make uproot raise anything
            cause = str(error)[:MESSAGE_CHARACTERS] or type(error).__name__
            raise GyrotrackError(f"unreadable ROOT file: {cause}") from error


def _chosen(trees: Sequence[str], name: str | None) -> str:
    if not name and len(trees) == 1:
        return trees[0]
    events = [tree for beside, tree in _EVENT_TREES.items() if beside in trees]
    chosen = name or next(iter(events), USUAL_TREE)
    if chosen not in trees:
        raise GyrotrackError(
            f"has no tree {chosen}; choose (--tree, or tree= in Names) from: {listing(trees)}"
        )
    return chosen


def _branches(tree: Any) -> Mapping[str, Any]:
    return dict(tree.items(full_paths=not isinstance(tree, uproot.TTree)))


def _unpacked_bytes(tree: Any, branches: list[Any]) -> int:
    """Of these branches of a TTree, or of the whole of an RNTuple."""
    if isinstance(tree, uproot.TTree):
        return sum(branch.uncompressed_bytes for branch in branches)
    columns = (column for cluster in tree.page_link_list for column in cluster)
    return RNTUPLE_VALUE_BYTES * sum(page.num_elements for column in columns for page in column.pages)


def _boundaries(tree: Any, branch: Any) -> np.ndarray:
    """The entries at which a branch's baskets or clusters begin, and its end."""
    if isinstance(tree, uproot.TTree):
        return np.asarray(branch.entry_offsets)
    return np.asarray([*(cluster.num_first_entry for cluster in tree.cluster_summaries), tree.num_entries])


def _in_steps(branch: Any, boundaries: np.ndarray, step: int) -> Iterator[pa.Array]:
    """A branch, `step` entries at a time. Each has its own boundaries, so what is left of a read is carried over."""
    end = boundaries[-1]
    wished = np.arange(0, end, step * BATCHES_PER_READ)
    cuts = np.unique(np.r_[boundaries[np.searchsorted(boundaries, wished)], end])
    rest = None
    for start, stop in pairwise(cuts.tolist()):
        values = ak.to_arrow(branch.array(entry_start=start, entry_stop=stop), extensionarray=False)
        if rest:
            values = pa.concat_arrays([rest, values])
        whole = len(values) if stop == end else len(values) - len(values) % step
        for first in range(0, whole, step):
            yield values[first : first + step]
        rest = values[whole:]

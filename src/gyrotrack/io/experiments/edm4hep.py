"""EDM4hep's tracker hits, as podio writes them: a row for each event, and a branch for each member of a collection.

A detector has a collection for each of its parts, so an event's hits are those of several, end to end. A simulated
hit names its particle by its place among the MCParticles. A reconstructed hit leads to one through a collection of
links, which names either end by a collection's id and a place in it.
"""

import re
import struct
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from gyrotrack.core.errors import GyrotrackError
from gyrotrack.io.names import Names
from gyrotrack.io.table.columns import as_lists, flat, floats, list_sizes, rows_within
from gyrotrack.io.table.source import DerivedColumn, Table, listing, with_derived

NONE = -1  # the place of a particle that is not known
_PARTICLE_MEMBERS = {
    **{f"v{axis}": f"vertex.{axis}" for axis in "xyz"},
    **{f"p{axis}": f"momentum.{axis}" for axis in "xyz"},
    "q": "charge",
}
# Links are not typed in a file, so those between tracker hits are known by their names.
_LINK = re.compile(r"_(?!.*cal)(.*(?:hit|digi).*)_(from|rec)\.index", re.IGNORECASE)
_OTHER_END = {"from": "to", "rec": "sim"}

_Branches = dict[str, pa.Array]


def from_edm4hep(table: Table, names: Names) -> Table:
    """With x, y, z and whatever truth there is. Any other table, or one whose x is named, is left as it is."""
    reconstructed = _collections(table, "position.x", "eDepError")
    simulated = _collections(table, "position.x", "pathLength")
    if unknown := [name for name in names.collections if name not in reconstructed + simulated]:
        raise GyrotrackError(
            f"has no collection of tracker hits {unknown[0]}; found {listing(reconstructed + simulated)}"
        )
    hits = names.collections or reconstructed or simulated
    if not hits or (names.theirs("x") and not names.collections):
        return table

    derived = {axis: _end_to_end(hits, f"position.{axis}") for axis in "xyz"}
    for member in ("time", "eDep", "EDep"):
        if all(table.has(f"{name}.{member}") for name in hits):
            derived[member.lower()] = _end_to_end(hits, member)
    if table.has("EventHeader.eventNumber"):
        derived["eventNumber"] = DerivedColumn(["EventHeader.eventNumber"], flat)
    truth = _PodioTruth(table, hits, simulated)
    if truth.is_known:
        derived["particle_id"] = _from_branches(truth.branches, truth.particle_ids)
    if truth.is_known and len(particles := _collections(table, "generatorStatus", "vertex.x")) == 1:
        for name, member in _PARTICLE_MEMBERS.items():
            branch = f"{particles[0]}.{member}"
            derived[name] = _from_branches([*truth.branches, branch], truth.of_particles(branch))
    return replace(with_derived(table, derived), first_id=0)


def collection_id(name: str) -> int:
    """podio's id of a collection: Appleby's MurmurHash3 of its name, in 32 bits and with the seed 0."""
    word = 2**32

    def rotated(value: int, bits: int) -> int:
        return (value << bits | value >> (32 - bits)) % word

    data = name.encode()
    state = 0
    for place, (block,) in enumerate(struct.iter_unpack("<I", data + bytes(-len(data) % 4))):
        state ^= rotated(block * 0xCC9E2D51 % word, 15) * 0x1B873593 % word
        if place < len(data) // 4:  # the last, short block is not stirred in
            state = (rotated(state, 13) * 5 + 0xE6546B64) % word
    state ^= len(data)
    state = (state ^ state >> 16) * 0x85EBCA6B % word
    state = (state ^ state >> 13) * 0xC2B2AE35 % word
    return state ^ state >> 16


class _PodioTruth:
    """The particle of each hit in the collections `hits`, from the `branches` of a batch of events."""

    def __init__(self, table: Table, hits: Sequence[str], simulated: Sequence[str]) -> None:
        self.hits = hits
        self.relations = {
            name: relation
            for name in simulated
            for relation in (f"_{name}_MCParticle", f"_{name}_particle")  # before and since EDM4hep 0.99
            if table.has(f"{relation}.index")
        }
        self.links = []
        if any(name not in simulated for name in hits):
            found = filter(None, map(_LINK.fullmatch, table.columns))
            self.links = [(f"_{at[1]}_{at[2]}", f"_{at[1]}_{_OTHER_END[at[2]]}") for at in found]
        else:
            self.relations = {name: self.relations[name] for name in hits if name in self.relations}
        self.is_known = bool(self.relations) and all(name in self.relations or self.links for name in hits)
        references = [*self.relations.values(), *(end for link in self.links for end in link)]
        self.branches = [f"{name}.position.x" for name in hits]
        self.branches += [f"{name}.{part}" for name in references for part in ("index", "collectionID")]

    def particle_ids(self, branches: _Branches) -> pa.Array:
        """One more than the particle's place, so that none is 0."""
        places = self._places(branches)
        return as_lists(list_sizes(places), _values(places) + 1)

    def of_particles(self, branch: str) -> Callable[[_Branches], pa.Array]:
        """What gives each hit its particle's value in `branch`, or NaN."""

        def take(branches: _Branches) -> pa.Array:
            places = self._places(branches)
            known = _values(places) != NONE
            values = np.full(len(known), np.nan)
            values[known] = floats(flat(branches[branch]))[rows_within(places, branches[branch], known)]
            return as_lists(list_sizes(places), values)

        return take

    def _places(self, branches: _Branches) -> pa.Array:
        owners = set()
        for relation in self.relations.values():
            known = _values(branches[f"{relation}.index"]) >= 0
            owners |= set(np.unique(_values(branches[f"{relation}.collectionID"])[known]).tolist())
        if len(owners) > 1:
            raise GyrotrackError("its hits belong to particles of several collections, whose ids would clash")
        return _joined(*(self._of_collection(name, branches) for name in self.hits))

    def _of_collection(self, name: str, branches: _Branches) -> pa.Array:
        hits = branches[f"{name}.position.x"]
        if name in self.relations:
            return as_lists(
                list_sizes(hits), _values(branches[f"{self.relations[name]}.index"]).clip(min=NONE)
            )
        places = np.full(len(flat(hits)), NONE)
        is_linked = False
        for rows, particles in self._linked(name, branches):
            rows, first = np.unique(rows, return_index=True)  # a merged hit goes with its first link
            places[rows] = particles[first].clip(min=NONE)
            is_linked = is_linked or len(rows) > 0
        if len(places) and not is_linked:
            raise GyrotrackError(
                f"nothing links the hits of {name} to simulated ones; choose collections that have a truth, "
                f"as in --tree events:{next(iter(self.relations))}"
            )
        return as_lists(list_sizes(hits), places)

    def _linked(self, name: str, branches: _Branches) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """For each way that links lead from a collection to a simulated one: its hits' rows, and their particles."""
        for start, end in self.links:
            is_from_here = _values(branches[f"{start}.collectionID"]) == collection_id(name)
            for simulated, relation in self.relations.items() if is_from_here.any() else ():
                own = is_from_here & (_values(branches[f"{end}.collectionID"]) == collection_id(simulated))
                particles = branches[f"{relation}.index"]
                rows = rows_within(branches[f"{start}.index"], branches[f"{name}.position.x"], own)
                yield rows, _values(particles)[rows_within(branches[f"{end}.index"], particles, own)]


def _collections(table: Table, *members: str) -> list[str]:
    """Those that have all `members`, in name order. A collection's type is not stored with it."""
    ending = f".{members[0]}"
    found = [column.removesuffix(ending) for column in table.columns if column.endswith(ending)]
    found = list(set(found) - {f"n{name}" for name in found})  # a skim by uproot adds each branch's length
    return sorted(name for name in found if table.has(*(f"{name}.{member}" for member in members)))


def _from_branches(names: Sequence[str], make: Callable[[_Branches], pa.Array]) -> DerivedColumn:
    return DerivedColumn(names, lambda *columns: make(dict(zip(names, columns, strict=True))))


def _end_to_end(collections: Sequence[str], member: str) -> DerivedColumn:
    return DerivedColumn([f"{name}.{member}" for name in collections], _joined)


def _joined(*lists: pa.Array) -> pa.Array:
    """In each event, the lists of all columns one after another."""
    sizes = list(map(list_sizes, lists))
    events = np.concatenate([np.repeat(np.arange(len(size)), size) for size in sizes])
    values = np.concatenate(list(map(_values, lists)))
    return as_lists(np.sum(sizes, axis=0), values[np.argsort(events, kind="stable")])


def _values(lists: pa.Array) -> np.ndarray:
    return flat(lists).to_numpy()

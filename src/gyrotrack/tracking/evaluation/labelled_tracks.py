"""An event's tracks beside its truth, and the reading of what the cuts need to know of its particles."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from gyrotrack.core.errors import GyrotrackError
from gyrotrack.core.events import NONE_SHARED, Particles, SharedHits, Truth, rows_of
from gyrotrack.io.events import XYZ, EventFile, EventRows
from gyrotrack.io.experiments.siblings import beside, particles_beside
from gyrotrack.io.formats.archives import File
from gyrotrack.io.names import Names
from gyrotrack.io.numbering import EventLookup, events_of
from gyrotrack.io.owners import HIT_LISTS, has_hit_lists, read_hit_lists, with_hit_lists
from gyrotrack.io.table.reading import Columns
from gyrotrack.tracking.evaluation.kinematics import distance_to_jet, kinematics
from gyrotrack.tracking.evaluation.matches import HitParticles

PLOTTED = ("eta", "phi", "pt", "p")  # these are read from a table of particles even if no cut needs them


class LabelledTracks(NamedTuple):
    """The `labels` (n,) of the hits that the `truth` lists.

    Each table of `descriptions` has `particle_id` and some columns for the cuts and plots. The rows in
    `shared` are the truth's.
    """

    labels: np.ndarray
    truth: Truth
    descriptions: Sequence[Columns]
    shared: SharedHits = NONE_SHARED

    @property
    def owners(self) -> HitParticles | None:
        """All particles of each hit, if any hit has several."""
        if not self.truth.shared:
            return None
        rows = np.r_[np.arange(len(self.labels)), rows_of(self.truth.shared.hit_id, self.truth.hit_id)]
        return HitParticles(rows, np.r_[self.truth.particle_id, self.truth.shared.particle_id])

    def particle_table(self, particle_id: np.ndarray) -> Columns:
        """All descriptions of these particles, with NaN where there is none."""
        table: Columns = {}
        for description in self.descriptions:
            rows = rows_of(particle_id, description["particle_id"])
            table |= {name: np.append(column, np.nan)[rows] for name, column in description.items()}
        return table


class ParticleReader:
    """Reads the `columns` that cuts need, from wherever they are: with the labels, or with the particles.

    Without `truth_files` or `particle_files`, those are looked for in and beside `files`.
    """

    def __init__(
        self,
        files: Sequence[File],
        truth_files: Sequence[File],
        particle_files: Sequence[File],
        columns: Collection[str],
        names: Names,
    ) -> None:
        self._main = EventFile(files[0], XYZ, names)
        truth_files = truth_files or [beside(file, "truth") or file for file in files]
        self._has_named_particles = bool(particle_files)
        particle_files = particle_files or [other for file in files if (other := particles_beside(file))]
        self._columns = [
            EventLookup(events_of(own_files, partial(self._read_columns, columns=present)))
            for own_files, wanted in ((truth_files, columns), (particle_files, {*columns, *PLOTTED}))
            if own_files and (present := self._present(own_files[0], wanted))
        ]
        self._has_particle_columns = bool(particle_files and self._present(particle_files[0], columns))
        self._hit_lists = None
        if self._has_named_particles and has_hit_lists(
            particle_files[0], self._main
        ):  # others come with the truth
            self._hit_lists = EventLookup(events_of(particle_files, partial(read_hit_lists, hits=self._main)))

    def labelled_tracks(
        self, labels: np.ndarray, truth: Truth, particles: Particles | None, shared: SharedHits = NONE_SHARED
    ) -> LabelledTracks:
        """A column comes from the last table that has it. A particles' file that the user named is the last."""
        descriptions = [event.rows for lookup in self._columns if (event := lookup.take(truth))]
        if particles:
            derived = kinematics(particles.columns)
            place = len(descriptions)
            if self._has_named_particles and self._has_particle_columns:
                place -= 1
            descriptions.insert(place, particles.columns | derived | {"jet": distance_to_jet(derived)})
        return LabelledTracks(labels, self._with_owners(truth), descriptions, shared)

    def _with_owners(self, truth: Truth) -> Truth:
        if self._hit_lists is None:
            return truth
        if event := self._hit_lists.take(truth):
            return with_hit_lists(truth, event.rows[HIT_LISTS], event.rows["particle_id"], event.source)
        if np.any(truth.particle_id > 0):
            raise GyrotrackError(f"{truth.source}: its particles are not in the particles' file")
        return truth

    def _open(self, file: File, columns: Collection[str]) -> EventFile:
        names = self._main.names if file == self._main.file else replace(self._main.names, tree=None)
        return EventFile(file, ["particle_id", *columns], names, goes_with=self._main)

    def _present(self, file: File, columns: Collection[str]) -> list[str]:
        table = self._open(file, columns)
        return [name for name in sorted(columns) if table.has("particle_id", name)]

    def _read_columns(self, file: File, position: int, columns: Sequence[str]) -> Iterator[EventRows]:
        """A row for each particle. In a table of hits, that is its first."""
        types = dict.fromkeys(columns, float) | {"particle_id": int}
        for event in self._open(file, columns).events(types, position=position, finite=False):
            _, first = np.unique(event.rows["particle_id"], return_index=True)
            yield event._replace(rows={name: event.rows[name][first] for name in types})

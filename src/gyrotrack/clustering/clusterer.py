"""HyperTrack for any labelled point clouds."""

from collections.abc import Iterable, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from msgspec.structs import replace
from numpy.typing import ArrayLike

from gyrotrack.clustering.describing.anomalies import FEWEST_CLUSTERS, UsualClouds
from gyrotrack.clustering.describing.description import CloudDescription, describe
from gyrotrack.clustering.describing.found import FoundCloud
from gyrotrack.clustering.graph.graphs import CloudGraph
from gyrotrack.clustering.graph.inputs import ColumnRoles, distinct_rows
from gyrotrack.clustering.labelled import LabelledCloud
from gyrotrack.clustering.model import ClustererParts, load_parts
from gyrotrack.clustering.settings import JOB, ClustererSettings, ColumnList
from gyrotrack.core.devices import pick_device
from gyrotrack.core.errors import GyrotrackError, error_context
from gyrotrack.core.events import NOISE
from gyrotrack.core.model_folders import model_origin, save_model
from gyrotrack.core.progress import SILENT, Progress
from gyrotrack.core.torch_modes import plain_torch
from gyrotrack.io.clouds import target_values
from gyrotrack.io.table.memory import as_array, as_column, column_names
from gyrotrack.kernels.threads import use_threads

REFERENCE_POINTS = 2_000_000


class Clusterer:
    """Learns from labelled examples which points of a cloud belong together.

    Get one from `Clusterer.fit`, `train_clusterer` or `Clusterer.load`.

    Parameters
    ----------
    parts
        What training made.
    threads
        For each call; by default, every core that this process may use.

    Example
    -------
    >>> clusterer = Clusterer.load("calorimeter")
    >>> clusterer.columns
    ('x_cm', 'y_cm', 'depth_cm', 'energy_gev')
    """

    def __init__(self, parts: ClustererParts, threads: int | None = None) -> None:
        self.parts = parts
        self.card = parts.card
        self.maker = parts.maker
        self.network = parts.network
        self.threads = threads
        self.origin: str | None = None  # where `load` found it, which results record

    @property
    def columns(self) -> tuple[str, ...]:
        """What `find` reads, in the order that a bare array must have."""
        return self.card.settings.inputs.columns

    @classmethod
    @plain_torch()
    def fit(
        cls,
        clouds: Sequence[Any],
        labels: Sequence[ArrayLike],
        weights: Sequence[ArrayLike] | None = None,
        *,
        noise: int | str = NOISE,
        targets: ColumnList | None = None,
        preset: str | Path | ClustererSettings = "default",
        start_from: str | Path | None = None,
        steps: int | None = None,
        minutes: float | None = None,
        seed: int = 0,
        device: str = "auto",
        threads: int | None = None,
        force: bool = False,
        progress: Progress = SILENT,
        **roles: ColumnList,
    ) -> "Clusterer":
        """Train on clouds in memory. `train_clusterer` does the same from files.

        Parameters
        ----------
        clouds
            Three or more, each an (n, d) array or a table.
        labels
            For each cloud, the (n,) true cluster of each point: any integers or strings.
        weights
            For each cloud, the (n,) weight of each point in the score and the losses. By default 1.
        noise
            The label of points that are in no cluster.
        targets
            Columns of the clouds, which must then be tables, with a property of each point's true cluster. As in
            `"energy,pdg_id=class"`, each may be said to be a `number`, a `class`, or a `sum` over a cluster's points.
        preset
            The name of a shipped preset, or a TOML file.
        start_from
            A shipped model or a folder to fine-tune. Unless other columns are named, the clouds have the model's,
            and the preset gives only `[training]`, `[loss]` and `[targets]`.
        steps, minutes
            How long the networks train; by default, as the preset says.
        seed
            Decides the splits, the first weights and the batches.
        device, threads
            As for `load`.
        force
            Return the model even if validation shows it to be useless.
        progress
            Is told of each stage, and of each validation.
        roles
            The columns that are `coordinates`, `features` and `momentum`, and the symmetries `rotation` and
            `mirrors`. `optional` features are NaN for the kinds of point that lack them. Unless they or the preset
            name the coordinates, those are all the columns with no other role,
            and a bare array's are called x0, x1 and so on.

        Returns
        -------
        The clusterer, with the weights that did best in validation.

        Example
        -------
        >>> clusterer = Clusterer.fit(clouds, labels, coordinates="x,y", rotation="x,y", minutes=1)
        >>> found = clusterer.find(points)
        """
        # Here, so that inference loads no training.
        from gyrotrack.clustering.training.fine_tuning import starting_point
        from gyrotrack.clustering.training.train import train

        if getattr(clouds, "ndim", None) == 2 or column_names(clouds) is not None:
            raise GyrotrackError("needs a list of clouds, one for each event, and not one table of points")
        counts = [len(given) for given in (clouds, labels, weights) if given is not None]
        if len(set(counts)) > 1 or not counts[0]:
            raise GyrotrackError(f"needs lists of clouds and labels of one length, not of {counts}")
        settings = ClustererSettings.choose(preset, roles, steps, minutes, targets)
        names: list[str | Path] = []
        if start_from is not None:
            settings, names = starting_point(settings, start_from)
        elif not settings.inputs.coordinates:
            settings = replace(settings, inputs=_with_coordinates(settings, clouds))
        settings.inputs.check()

        examples = []
        for number, (cloud, label) in enumerate(zip(clouds, labels, strict=True)):
            with error_context(f"cloud {number}"):
                weight = None if weights is None else weights[number]
                example = LabelledCloud.of(settings.inputs.table(cloud), label, weight, noise)
                examples.append(example._replace(targets=_targets(settings, cloud)))
        if str(noise) != str(NOISE) and not any(len(example.noise_rows) for example in examples):
            raise GyrotrackError(f"no point has the label {noise}, which is to be noise")
        parents = [load_parts(name) for name in names]
        with use_threads(threads):
            parts = train(examples, settings, seed, pick_device(device), None, force, progress, parents)
        return cls(parts, threads)

    @classmethod
    @plain_torch()
    def load(cls, model: str | Path, device: str = "auto", threads: int | None = None) -> "Clusterer":
        """Read a trained model.

        Parameters
        ----------
        model
            A model folder, or a shipped example: `tracks`, `calorimeter`, `vertices` or `decays`.
            One task of a model that has several is `MODEL:TASK`.
        device
            `auto`, `cpu`, `cuda` or `cuda:N`.
        threads
            For each call; by default, every core that this process may use.

        Returns
        -------
        The clusterer.

        Example
        -------
        >>> clusterer = Clusterer.load("tracks", threads=1)
        """
        place = pick_device(device)
        parts = load_parts(model)
        parts.network.to(place)
        clusterer = cls(parts, threads)
        clusterer.origin = model_origin(model, JOB)
        return clusterer

    @plain_torch()
    def save(self, folder: str | Path, overwrite: bool = False) -> None:
        """Write the model as a folder that `load` reads.

        Parameters
        ----------
        folder
            It appears whole or not at all.
        overwrite
            Replace an earlier clusterer there. Other files in the folder stay.

        Example
        -------
        >>> Clusterer.load("decays").save("copy-of-decays")
        """
        save_model(Path(folder), JOB, self.card, self.parts.tensors(), overwrite)

    def find(self, points: Any, *, force: bool = False) -> np.ndarray:
        """Cluster one cloud. The order of its rows has no effect, and identical rows get the same label.

        Parameters
        ----------
        points
            A table that has the model's `columns`, or an (n, d) array of them in order.
        force
            Answer even for a cloud that is unlike those of training, which is otherwise refused.

        Returns
        -------
        (n,) labels from 0, with -1 for noise.

        Example
        -------
        >>> labels = Clusterer.load("tracks").find(xyz)
        """
        return self.find_with_probability(points, force=force)[0]

    def find_with_probability(self, points: Any, *, force: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """`find`, with the model's confidence in each label.

        Parameters
        ----------
        points, force
            As for `find`.

        Returns
        -------
        The (n,) labels, and the (n,) probability that each point's cluster is real and the point is its own.

        Example
        -------
        >>> labels, probability = Clusterer.load("tracks").find_with_probability(xyz)
        """
        found, node = self._found(points, force)
        return found.labels.numpy()[node], found.probability.numpy()[node]

    @plain_torch()
    def describe(self, points: Any, *, force: bool = False) -> CloudDescription:
        """`find`, with each cluster's properties, and how unusual it and the whole cloud are.

        Parameters
        ----------
        points, force
            As for `find`. A search for anomalies needs `force`, or else the most unusual clouds are refused.

        Returns
        -------
        The points' `labels` and `probability`, a table of `clusters`, and the cloud's `anomaly`.

        Example
        -------
        >>> sizes = Clusterer.load("tracks").describe(xyz).clusters["points"]
        """
        found, node = self._found(points, force)
        with use_threads(self.threads, torch_count=1):
            return describe(self.parts, found, node)

    @plain_torch()
    def with_reference(self, clouds: Iterable[Any]) -> "Clusterer":
        """The same weights, with anomalies measured against these clouds and not against those of training.

        Parameters
        ----------
        clouds
            Ordinary clouds, each as `find` takes it, and with no labels. A score for whole clouds needs 20 or more.

        Returns
        -------
        A clusterer that finds the same clusters.

        Example
        -------
        >>> anomaly = Clusterer.load("tracks").with_reference([xyz]).describe(xyz).clusters["anomaly"]
        """
        found = (self._found(cloud, force=True)[0] for cloud in clouds)
        if not (usual := UsualClouds.learn(self.card.settings.inputs, found, REFERENCE_POINTS)):
            raise GyrotrackError(
                f"the clouds need {FEWEST_CLUSTERS} clusters or more to show what is ordinary"
            )
        return Clusterer(self.parts._replace(usual=usual), self.threads)

    @plain_torch()
    def _found(self, points: Any, force: bool) -> tuple[FoundCloud, np.ndarray]:
        """With the (n,) distinct point of each row."""
        with use_threads(self.threads, torch_count=1):  # torch's idle threads would spin on the cores
            graph, node = self.graph(points, force=force)
            found = FoundCloud.of(self.network, graph, self.card.settings)
        if not force:
            self.card.check_answer(found.labels.numpy(), found.probability.numpy())
        return found, node

    @plain_torch()
    def graph(self, points: Any, *, force: bool = False) -> tuple[CloudGraph, np.ndarray]:
        """The starting graph: the pairs of one cloud's points that the networks are asked about.

        Parameters
        ----------
        points, force
            As for `find`.

        Returns
        -------
        The graph of the distinct points, whose `edges` are (2, m) nodes, and the (n,) node of each row.

        Example
        -------
        >>> graph, node = Clusterer.load("tracks").graph(xyz)
        """
        roles = self.card.settings.inputs
        scaled, node = distinct_rows(roles, self.card.scaling.apply(roles.table(points)))
        if not force:
            self.card.check_input(scaled)
        return self.maker(scaled), node


def _targets(settings: ClustererSettings, cloud: Any) -> dict[str, np.ndarray]:
    for name in settings.targets:
        if name in settings.inputs.columns or name not in (column_names(cloud) or ()):
            raise GyrotrackError(f"must be a table with a column {name}, which is a target and no input")
    with error_context("a target must hold numbers or texts", pa.ArrowException):
        return {name: target_values(as_column(cloud[name])) for name in settings.targets}


def _with_coordinates(settings: ClustererSettings, clouds: Sequence[Any]) -> ColumnRoles:
    """Every column that has no other role is a coordinate."""
    roles = settings.inputs
    names = column_names(clouds[0])
    if names is not None:
        return replace(
            roles,
            coordinates=tuple(name for name in names if name not in (*roles.columns, *settings.targets)),
        )
    with error_context("each cloud must be an (n, d) array", ValueError):
        arrays = map(as_array, islice(clouds, 10))  # several, because an empty list has no width
        width = max(array.shape[1] if array.ndim == 2 else 1 for array in arrays)
    return replace(roles, coordinates=tuple(f"x{axis}" for axis in range(width - len(roles.columns))))

"""One share of a job, the name of its file, and finding all of a result's shards again.

This module is light, since `--help` imports it.
"""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, TypeVar

from gyrotrack.core.errors import GyrotrackError

T = TypeVar("T")

INCOMPLETE = ".incomplete"  # the mark of a result that lacks bad files or refused events
_SHARD = re.compile(r"\.shard-(\d+)-of-(\d+)")
_MARKS = re.compile(rf"({_SHARD.pattern})?(\.incomplete)?(?=\.\w+(\.gz)?$)", re.IGNORECASE)
_MOST_NAMED = 20  # missing shards in a message


class Shard(NamedTuple):
    """Share `number`, from 0, of `total`."""

    number: int
    total: int

    @classmethod
    def parse(cls, text: str) -> "Shard":
        """`I/N`. N/N is 0/N, so that an array may count from 0 or from 1 and still cover everything."""
        match = re.fullmatch(r"(\d{1,9})/(\d{1,5})", str(text).strip())
        if not match or not int(match[2]) or int(match[1]) > int(match[2]):
            raise GyrotrackError(
                f"shard {text}: expected I/N, with I from 0 to N-1 or from 1 to N, and N under 100,000"
            )
        return cls(int(match[1]) % int(match[2]), int(match[2]))

    def of(self, items: Sequence[T]) -> Sequence[T]:
        """A run of `items`. The shards' runs, one after another, are all of them in order."""
        start = -(-len(items) * self.number // self.total)  # rounded up, so that shard 0 is never empty
        stop = -(-len(items) * (self.number + 1) // self.total)
        return items[start:stop]

    def file(self, output: Path) -> Path:
        digits = len(str(self.total))
        return marked(output, f".shard-{self.number:0{digits}d}-of-{self.total}")

    def siblings(self) -> list["Shard"]:
        """All the shards of its job, itself among them."""
        return [Shard(number, self.total) for number in range(self.total)]


def marked(path: Path, mark: str) -> Path:
    """`mark` goes before the suffix, of which `.csv.gz` is one."""
    suffix = "".join(path.suffixes[-2:]) if path.suffix.lower() == ".gz" else path.suffix
    return path.with_name(path.name.removesuffix(suffix) + mark + suffix)


def unmarked(name: str) -> str:
    """The name of the whole result that a shard or an incomplete file belongs to."""
    return _MARKS.sub("", name)


def legacy_job_file(shard: Path) -> Path:
    """Where gyrotrack 0.1 kept a digest of the job that made a shard."""
    return shard.with_name(f".{shard.name}.job")


def whole_or_shards(path: Path) -> list[Path]:
    """`path` if it exists, or else its shards in order, which must all be there and be of one job."""
    return [path] if path.exists() else finished_shards(path, shard_names(path))


def shard_names(path: Path) -> list[Path]:
    """The files that all shards of `path` have or will have, judging by those that are there."""
    there = [file for file in path.parent.glob("*.shard-*-of-*") if unmarked(file.name) == path.name]
    totals = sorted({int(match[2]) for file in there if (match := _SHARD.search(file.name))})
    if not totals:
        rest = marked(path, INCOMPLETE)
        hint = f"; {rest.name} holds what a run with bad input could do" if rest.exists() else ""
        raise GyrotrackError(f"{path}: no such file or folder{hint}")
    if len(totals) > 1:
        raise GyrotrackError(f"{path}: has shards of {totals[0]} and of {totals[1]}; remove one set")
    return [shard.file(path) for shard in Shard.parse(f"0/{totals[0]}").siblings()]


def finished_shards(path: Path, files: list[Path]) -> list[Path]:
    """`files`, once they are known to be there, and to be the shards of one job."""
    if missing := [str(number) for number, file in enumerate(files) if not file.exists()]:
        named = ", ".join(missing[:_MOST_NAMED])
        raise GyrotrackError(f"{path}: {len(missing)} of its {len(files)} shards are not finished: {named}")
    if pair := _strangers(files):
        raise GyrotrackError(
            f"{path}: {pair[0].name} and {pair[1].name} come from different inputs, models or settings"
        )
    return files


def _strangers(files: list[Path]) -> tuple[Path, Path] | None:
    """Two shards that are known not to belong together, if there are any."""
    from gyrotrack.io.table.provenance import file_provenance

    records = list(map(file_provenance, files))
    jobs: dict[object, Path] = {}
    for file, record in zip(files, records, strict=True):
        if record:
            jobs.setdefault(record.job, file)
        elif legacy_job_file(file).exists():
            jobs.setdefault(legacy_job_file(file).read_bytes(), file)
    if len(jobs) > 1:
        first, second, *_ = jobs.values()
        return first, second

    # Every shard must have seen the same inputs. Only those of a mended shard may have changed since.
    shards = {number: record.shard for number, record in enumerate(records) if record and record.shard}
    for number, own in shards.items():
        for other, seen in shards.items():
            if not own.mended and seen.shares[number : number + 1] != own.shares[number : number + 1]:
                return files[min(number, other)], files[max(number, other)]
    return None

"""One share of a job, the name of its file, and finding all of a result's shards again."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, TypeVar

from gyrotrack.core.errors import GyrotrackError

T = TypeVar("T")

_SHARD = re.compile(r"\.shard-(\d+)-of-(\d+)")
_MARKS = re.compile(rf"({_SHARD.pattern})?(\.incomplete)?(?=\.\w+(\.gz)?$)", re.IGNORECASE)


class Shard(NamedTuple):
    """Share `number`, from 0, of `total`."""

    number: int
    total: int

    @classmethod
    def parse(cls, text: str) -> "Shard":
        """`I/N`. N/N is 0/N, so that an array may count from 0 or from 1 and still cover everything."""
        match = re.fullmatch(r"(\d{1,9})/(\d{1,9})", text.strip())
        if not match or not int(match[2]) or int(match[1]) > int(match[2]):
            raise GyrotrackError(f"--shard {text}: expected I/N, with I from 0 to N-1 or from 1 to N")
        return cls(int(match[1]) % int(match[2]), int(match[2]))

    def of(self, items: Sequence[T]) -> Sequence[T]:
        """A run of `items`. The shards' runs, one after another, are all of them in order."""
        start, stop = (-(-len(items) * number // self.total) for number in (self.number, self.number + 1))
        return items[start:stop]

    def file(self, output: Path) -> Path:
        return marked(output, f".shard-{self.number:0{len(str(self.total))}d}-of-{self.total}")


def marked(path: Path, mark: str) -> Path:
    """`mark` goes before the suffix, of which `.csv.gz` is one."""
    suffix = "".join(path.suffixes[-2:]) if path.suffix.lower() == ".gz" else path.suffix
    return path.with_name(path.name.removesuffix(suffix) + mark + suffix)


def unmarked(name: str) -> str:
    """The name of the whole result that a shard or an incomplete file belongs to."""
    return _MARKS.sub("", name)


def receipt(shard: Path) -> Path:
    """Holds a digest of the job that made a shard."""
    return shard.with_name(f".{shard.name}.job")


def whole_or_shards(path: Path) -> list[Path]:
    """`path` if it exists, or else its shards in order, which must all be there and be of one job."""
    if path.exists():
        return [path]
    ours = [f for f in path.parent.glob("*.shard-*-of-*") if unmarked(f.name) == path.name]
    totals = sorted({int(match[2]) for file in ours if (match := _SHARD.search(file.name))})
    if not totals:
        partial = marked(path, ".incomplete")
        hint = f"; {partial.name} holds what a run with bad files could do" if partial.exists() else ""
        raise GyrotrackError(f"{path}: no such file or folder{hint}")
    if len(totals) > 1:
        raise GyrotrackError(f"{path}: has shards of {totals[0]} and of {totals[1]}; remove one set")
    files = [Shard(number, totals[0]).file(path) for number in range(totals[0])]
    if missing := [str(number) for number, file in enumerate(files) if not file.exists()]:
        raise GyrotrackError(
            f"{path}: {len(missing)} of its {len(files)} shards are not finished: {', '.join(missing[:20])}"
        )
    jobs = {receipt(file).read_bytes(): file.name for file in files if receipt(file).exists()}
    if len(jobs) > 1:
        first, second, *_ = jobs.values()
        raise GyrotrackError(f"{path}: {first} and {second} come from different inputs, models or settings")
    return files

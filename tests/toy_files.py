"""The same events in every format, written by the libraries that users write them with."""

import warnings

import awkward as ak
import h5py
import numpy as np
import pandas as pd
import uproot


def pandas_hdf(file, frame, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # PyTables warns that it pickles, as it did for the public files
        frame.to_hdf(file, key="table", **options)


def hdf5(file, arrays, **options):
    with h5py.File(file, "w") as root:
        for name, array in arrays.items():
            root.create_dataset(name, data=array, **options)


def root(kind):
    def write(file, columns):
        half = len(next(iter(columns.values()))) // 2
        with uproot.recreate(file) as opened:
            getattr(opened, kind)("events", {name: column[:half] for name, column in columns.items()})
            opened["events"].extend({name: column[half:] for name, column in columns.items()})

    return write


def records(columns):
    return np.rec.fromarrays(list(columns.values()), names=list(columns))


def padded(columns):
    widest = max(ak.max(ak.num(column)) for column in columns.values() if column.ndim == 2)
    return {
        name: ak.to_numpy(ak.fill_none(ak.pad_none(c, widest + 2), 0) if c.ndim == 2 else c)
        for name, c in columns.items()
    }


def ragged_hdf5(file, columns):
    with h5py.File(file, "w") as opened:
        for name, column in columns.items():
            if column.ndim == 1:
                opened[name] = ak.to_numpy(column)
                continue
            stored = opened.create_dataset(name, len(column), h5py.vlen_dtype(ak.to_numpy(column[0]).dtype))
            for i, row in enumerate(column):
                stored[i] = ak.to_numpy(row)


# From NumPy columns with a row for each point.
FLAT = {
    "a.csv": lambda file, columns: pd.DataFrame(columns).to_csv(file),
    "a.tsv.gz": lambda file, columns: pd.DataFrame(columns).to_csv(file, sep="\t", index=False),
    "a.parquet": lambda file, columns: pd.DataFrame(columns).to_parquet(file, row_group_size=5),
    "ttree.root": root("mktree"),
    "rntuple.root": root("mkrntuple"),
    "group.h5": lambda file, columns: hdf5(
        file, {f"run/{n}": c for n, c in columns.items()}, compression="gzip"
    ),
    "records.hdf5": lambda file, columns: hdf5(file, {"hits": records(columns)}),
    "fixed.h5": lambda file, columns: pandas_hdf(file, pd.DataFrame(columns)),
    "table.h5": lambda file, columns: pandas_hdf(
        file,
        pd.DataFrame(columns),
        format="table",
        complib="blosc",
        complevel=5,
        data_columns=list(columns)[:1],
    ),
    "a.npz": lambda file, columns: np.savez_compressed(file, **columns),
    "a.npy": lambda file, columns: np.save(file, records(columns)),
    "big-endian.npz": lambda file, columns: np.savez(
        file, **{name: c.astype(c.dtype.newbyteorder(">")) for name, c in columns.items()}
    ),
}
# From Awkward columns with a row for each event or jet.
NESTED = {
    "lists.parquet": lambda file, columns: ak.to_parquet(ak.Array(columns), file),
    "lists-ttree.root": root("mktree"),
    "lists-rntuple.root": root("mkrntuple"),
    "padded.npz": lambda file, columns: np.savez(file, **padded(columns)),
    "padded.h5": lambda file, columns: hdf5(file, padded(columns)),
    "ragged.h5": ragged_hdf5,
}


def save(folder, name, columns):
    (FLAT | NESTED)[name](folder / name, columns)
    return folder / name

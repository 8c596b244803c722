import pytest


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    """A real scheduler and two worker processes, all on loopback. Their nannies restart killed workers."""
    distributed = pytest.importorskip("distributed")
    import dask

    # By default a cluster gives up on a worker that happens to be restarting 15 s after an earlier death.
    with (
        dask.config.set({"distributed.deploy.lost-worker-timeout": "10m"}),
        distributed.LocalCluster(
            host="127.0.0.1",
            n_workers=2,
            threads_per_worker=1,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            worker_dashboard_address="127.0.0.1:0",
            local_directory=str(tmp_path_factory.mktemp("dask")),
            memory_limit=0,
        ) as running,
    ):
        yield running.scheduler_address

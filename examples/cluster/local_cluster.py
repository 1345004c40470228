"""A Ray cluster of two workers that stays on this machine. On a real cluster, call `ray.init()` instead."""

import os
import site
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

WORKERS = 2


@contextmanager
def local_cluster() -> Iterator[None]:
    """Ray reads some of these settings when it is imported, so import it only inside this."""
    with tempfile.TemporaryDirectory(prefix="ray") as home:
        # Unless it finds this file, Ray asks the clouds' metadata servers where it is, even with reporting off.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        settings = {
            "HOME": home,
            "PYTHONUSERBASE": site.getuserbase(),
            "RAY_USAGE_STATS_ENABLED": "0",
            # On Linux too, this alone keeps Ray on loopback. It takes an address of 127.0.0.1 to mean the public one.
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        }
        with mock.patch.dict(os.environ, settings):
            import ray

            # A TPU would be looked up on a metadata server.
            resources = {"TPU": 0}
            ray.init(
                "local", num_cpus=WORKERS, num_gpus=0, resources=resources, include_dashboard=False, _temp_dir=home
            )
            try:
                yield
            finally:
                ray.shutdown()

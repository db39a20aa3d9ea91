"""Valkey's server: the one on the PATH, or conda-forge's, installed once into the cache folder."""

import os
import shutil
import subprocess
from pathlib import Path


def valkey_server():
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "labelsieve" / "valkey"
    if found := shutil.which("valkey-server") or shutil.which("valkey-server", path=folder / "bin"):
        return found
    assert shutil.which("micromamba"), "Put valkey-server on the PATH, or micromamba, which can install it."
    channel = ("--override-channels", "--channel", "conda-forge")
    subprocess.run(["micromamba", "create", "-qy", "--prefix", folder, *channel, "valkey-server"], check=True)
    return str(folder / "bin" / "valkey-server")

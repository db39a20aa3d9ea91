"""Where downloaded datasets and converted models are kept."""

import os
import sys
from pathlib import Path


def cache_folder() -> Path:
    """The folder that LABELSIEVE_CACHE names, or else one in the system's usual place for caches."""
    if chosen := os.environ.get("LABELSIEVE_CACHE"):
        return Path(chosen)
    usual = {"darwin": "Library/Caches", "win32": "AppData/Local"}.get(sys.platform, ".cache")
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / usual) / "labelsieve"

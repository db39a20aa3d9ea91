"""A frozen encoder's vectors of a whole dataset, kept on disk so that all seeds share them."""

import time

import numpy as np

from labelsieve.core.cache import cache_folder
from labelsieve.features.pretrained import PretrainedEncoder, StoredVectors, key_of


class CachedVectors(StoredVectors):
    """Lends the encoder its vectors of these items. `seconds_each` is the CPU time that one of them took."""

    def __init__(self, dataset: str, encoder: PretrainedEncoder, items: list) -> None:
        super().__init__()
        path = cache_folder() / "vectors" / f"{dataset}-{encoder.name.replace('/', '-')}.npz"
        if not path.exists():
            started, vectors = time.process_time(), encoder.encode(items).astype(np.float16)
            seconds, keys = time.process_time() - started, np.array(list(map(key_of, items)), "V16")
            path.parent.mkdir(parents=True, exist_ok=True)
            np.savez(path, keys=keys, vectors=vectors, seconds_each=seconds / len(items))
        with np.load(path) as kept:
            self.vectors = dict(zip(kept["keys"].tolist(), kept["vectors"], strict=True))
            self.seconds_each = float(kept["seconds_each"])
        encoder.add_source(self)

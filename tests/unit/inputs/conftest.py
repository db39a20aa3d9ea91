import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from labelsieve.inputs.labelled import Labelled
from tests.support.files import checked


@pytest.fixture
def load(tmp_path):
    def write_and_load(content: str | bytes | pa.Table, name: str = "rows.csv", **spec) -> Labelled:
        if isinstance(content, pa.Table):
            pq.write_table(content, tmp_path / (name := "rows.parquet"))
        else:
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return checked(tmp_path / name, **spec)

    return write_and_load

import shutil

import pytest
import tomli_w

from tests.support import inspecting


@pytest.fixture
def inspect(tmp_path):
    """Writes an experiment of one epoch for the inspecting adapter, and returns its file."""

    def write(items, name="experiment", **fields):
        shutil.copy(inspecting.__file__, tmp_path)
        usual = {
            "adapter": "inspecting:Inspecting",
            "adapter_options": {"items": [{"item_id": f"i{n}"} | i for n, i in enumerate(items)]},
            "serialize_families": False,
            "arms": {"main": {"budget_minutes": 10, "max_epochs": 1}},
        }
        (tmp_path / f"{name}.toml").write_text(tomli_w.dumps(usual | fields))
        return tmp_path / f"{name}.toml"

    return write

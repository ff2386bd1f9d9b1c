"""Where the results of tuning are kept, unless a caller names a file."""

import os
from pathlib import Path

VARIABLE = "ROCKE_TUNING_TABLE"


def user_table() -> Path | None:
    """$ROCKE_TUNING_TABLE, or else a file in the user's data folder. "" means none."""
    named = os.environ.get(VARIABLE)
    if named is None:
        from platformdirs import user_data_path

        return user_data_path("rocke") / "tuning.toml"
    return Path(named).expanduser() if named else None

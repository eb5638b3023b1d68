"""Every earlier format as the current one. Files are converted as they are read, and never rewritten for it.

`checkpoints` is imported only where a checkpoint is read, since it needs torch.
"""

from typing import Any

from comparisons.store.migrations import format_1, format_2


def upgrade_json(stored: dict[str, Any]) -> dict[str, Any]:
    """Return the contents of a `job.json` or a `settings.json` in the current format."""
    for upgrade in (format_1.upgrade, format_2.upgrade)[stored["format_version"] - 1 :]:
        stored = upgrade(stored)
    return stored

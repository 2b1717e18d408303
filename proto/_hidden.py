"""The names of drafts, lock files and files that are about to go. Any writer may remove one that nobody has locked."""

import os
import re

HIDDEN_NAME = re.compile(r"\.netbrew-[0-9a-f]{16}\.tmp")


def hidden_path(folder: str, token: str) -> str:
    """The hidden file with these 16 hexadecimal digits."""
    return os.path.join(folder, f".netbrew-{token}.tmp")

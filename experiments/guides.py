"""Runs the manual's start and guides, which draw its pictures. The arguments name some pages."""

import contextlib
import re
import shutil
import sys
import tempfile
import time
from pathlib import Path

DOCS = Path(__file__).parents[1] / "docs"
PAGES = {page.stem: page for page in [DOCS / "start.md", *sorted(DOCS.glob("guides/*.md"))]}

if __name__ == "__main__":
    for name in sys.argv[1:] or PAGES:
        examples, began = (
            re.findall(r"```python\n(.*?)```", PAGES[name].read_text(), re.DOTALL),
            time.process_time(),
        )
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            exec("\n".join(examples), {"__name__": "__main__"})
            for picture in Path().glob("*.png"):
                shutil.copy(picture, DOCS / "figures")
        print(f"{name} took {time.process_time() - began:.0f} s\n")

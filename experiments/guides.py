"""Runs the examples of the manual's guides, which draw its pictures."""

import contextlib
import re
from pathlib import Path

from report import chosen

DOCS = Path(__file__).parents[1] / "docs"

if __name__ == "__main__":
    for page in chosen(["recommending", "components", "tables"]):
        examples = re.findall(r"```python\n(.*?)```", (DOCS / f"{page}.md").read_text(), re.DOTALL)
        with contextlib.chdir(DOCS / "figures"):
            exec("\n".join(examples), {"__name__": "__main__"})

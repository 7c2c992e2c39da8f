"""The examples in the README and docs/."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]


def blocks(page, language):
    manual = (ROOT / page if page == "README.md" else ROOT / "docs" / page).read_text()
    return re.findall(rf"```{language}\n(.*?)```", manual, re.DOTALL)


def examples(page, language="python"):
    return "\n".join(blocks(page, language))

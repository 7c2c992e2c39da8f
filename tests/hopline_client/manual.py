"""The examples in docs/."""

import re
from pathlib import Path


def examples(page, language="python"):
    manual = (Path(__file__).parents[2] / "docs" / page).read_text()
    return "\n".join(re.findall(rf"```{language}\n(.*?)```", manual, re.DOTALL))

"""Retake the README's picture of the page: `python -m tests.browser.screenshot`."""

import io
from pathlib import Path

from PIL import Image

from tests.browser.chromium import running_chromium
from tests.support.server import running_server

TARGET = Path(__file__).parents[2] / "docs" / "images" / "page.png"


def main():
    with running_server() as server, running_chromium() as browser:
        page = browser.new_page(viewport={"width": 1120, "height": 680}, device_scale_factor=1.25, color_scheme="dark")
        page.goto(server.url)
        page.get_by_role("button", name="Try two voices").click()
        page.get_by_role("img", name="Speech from").first.wait_for()
        page.get_by_label("Position").fill("0.58")
        page.get_by_role("heading", level=1).click()
        picture = Image.open(io.BytesIO(page.screenshot(full_page=True)))
    # A palette keeps the file small.
    picture.convert("RGB").quantize(method=Image.Quantize.MAXCOVERAGE, kmeans=2).save(TARGET, optimize=True)
    print(f"wrote {TARGET}, {TARGET.stat().st_size // 1000} kB")


if __name__ == "__main__":
    main()

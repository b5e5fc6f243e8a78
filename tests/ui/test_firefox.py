import shutil

import numpy as np
import pytest
from browsing import picture
from known import WITH_GLASSES, distance, free_port, wait_until
from PIL import Image

pytestmark = pytest.mark.browser
FIREFOX = shutil.which("firefox") or shutil.which("firefox-esr")


@pytest.mark.skipif(not FIREFOX, reason="Firefox is not installed")
def test_the_main_job_in_firefox(server, faces, tmp_path):
    """Through Mozilla's own driver: Playwright's needs a patched Firefox."""
    from marionette_driver import Wait
    from marionette_driver.errors import NoSuchElementException
    from marionette_driver.marionette import Marionette

    def find(selector):
        waiting = Wait(firefox, timeout=90, ignored_exceptions=NoSuchElementException)
        return waiting.until(lambda _: firefox.find_element("css selector", selector))

    def exact(kind):
        return picture(find(f"#xd-cards [data-kind={kind}] .xd-exact"))

    options = {"headless": True, "port": free_port(), "workspace": tmp_path, "gecko_log": "-"}
    prefs = {"browser.download.folderList": 2, "browser.download.dir": str(tmp_path / "saved")}
    (tmp_path / "saved").mkdir()
    photo = np.asarray(Image.open(WITH_GLASSES).resize((2400, 2400))) // 2 * 2
    grain = np.random.default_rng(0).integers(2, size=photo.shape, dtype="u1")
    Image.fromarray(photo + grain).save(large := tmp_path / "large.bmp")
    firefox = Marionette(bin=FIREFOX, app="fxdesktop", prefs=prefs, **options)
    try:
        firefox.start_session()
        firefox.navigate(server.url)
        find("[value='eyeglasses=yes']")
        find("#xd-photo input[type=file]").send_keys(str(large))
        find("[value='eyeglasses=no']:checked")
        firefox.navigate(f"{server.url}/robots.txt")
        firefox.go_back()
        find("[value='eyeglasses=no']:checked")
        find("#xd-explain").click()
        find("body[data-xd-state=done]")
        assert distance(exact("original"), faces._engine.frame(large).image) == 0
        assert "Target label" in find("#xd-cards [data-kind=counterfactual]").text
        find("#xd-lay").click()
        find("[data-download=photo]").click()
        saved = tmp_path / "saved" / "edited.png"
        wait_until(lambda: saved.exists() and saved.read_bytes().endswith(b"IEND\xaeB`\x82"))
        assert saved.stat().st_size > 4e6 and Image.open(saved).size == (2400, 2400)
        find(".xd-film [data-lam]").click()
        assert distance(exact("counterfactual"), exact("original")) == 0
    finally:
        firefox.cleanup()

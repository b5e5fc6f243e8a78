"""The app in Firefox: uploading a large photo, explaining it, and downloading the edited photo."""

import numpy as np
import pytest
from browsing import firefox, picture
from known import WITH_GLASSES, distance, wait_until
from PIL import Image

pytestmark = pytest.mark.browser


def test_the_main_job_in_firefox(server, faces, tmp_path):
    def exact(kind):
        return picture(find(f"#xd-cards [data-kind={kind}] .xd-after .xd-exact"))

    prefs = {"browser.download.folderList": 2, "browser.download.dir": str(tmp_path / "saved")}
    (tmp_path / "saved").mkdir()
    photo = np.asarray(Image.open(WITH_GLASSES).resize((2400, 2400))) // 2 * 2
    grain = np.random.default_rng(0).integers(2, size=photo.shape, dtype="u1")
    Image.fromarray(photo + grain).save(large := tmp_path / "large.bmp")
    with firefox(tmp_path, **prefs) as (driver, find):
        driver.navigate(server.url)
        find("[value='eyeglasses=yes']").click()
        find("#xd-photo input[type=file]").send_keys(str(large))
        find("[value='eyeglasses=no']:checked")
        driver.navigate(f"{server.url}/robots.txt")
        driver.go_back()
        find("[value='eyeglasses=no']:checked")
        find("body[data-xd-state=done]")
        assert distance(exact("original"), faces.frame(large).image) == 0
        assert "Target label" in find("#xd-cards [data-kind=counterfactual]").text
        find("#xd-downloads summary").click()
        find("#xd-lay").click()
        find("#xd-whole-photo:not([hidden])").click()
        saved = tmp_path / "saved" / "edited.png"
        wait_until(lambda: saved.exists() and saved.read_bytes().endswith(b"IEND\xaeB`\x82"))
        assert saved.stat().st_size > 4e6 and Image.open(saved).size == (2400, 2400)
        find("#xd-sweep summary").click()
        find("#xd-film [data-lam]").click()
        assert distance(exact("counterfactual"), exact("original")) == 0

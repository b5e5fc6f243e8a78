import shutil

import pytest
from browsing import picture
from known import WITH_GLASSES, distance, free_port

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
    firefox = Marionette(bin=FIREFOX, app="fxdesktop", **options)
    try:
        firefox.start_session()
        firefox.navigate(server.url)
        find("[value='eyeglasses=yes']")
        find("#xd-photo input[type=file]").send_keys(str(WITH_GLASSES))
        find("[value='eyeglasses=no']:checked")
        find("#xd-explain").click()
        find("body[data-xd-state=done]")
        assert distance(exact("original"), faces._engine.frame(WITH_GLASSES).image) == 0
        assert "Target label" in find("#xd-cards [data-kind=counterfactual]").text
        find(".xd-film [data-lam]").click()
        assert distance(exact("counterfactual"), exact("original")) == 0
    finally:
        firefox.cleanup()

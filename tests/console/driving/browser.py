"""Headless Chromium, and one tab of the console in it."""

import shutil
from collections.abc import Callable
from typing import Any, TypeVar

from selenium.webdriver import ActionChains, Chrome, ChromeOptions, ChromeService, Keys
from selenium.webdriver.remote.webelement import WebElement
from support.cluster import Key, eventually

T = TypeVar("T")
# Names that the browser takes for other machines. All lead to loopback, and no other name resolves.
ELSEWHERE = "elsewhere.test"
SCOPE = "const scope = document.querySelector('dialog[open]') ?? document;"


def chromium() -> Chrome:
    options = ChromeOptions()
    options.binary_location = shutil.which("chromium") or ""
    options.accept_insecure_certs = True
    options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
    names = f"--host-resolver-rules=MAP {ELSEWHERE} 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    # Chromium's own sandbox does not start as root, which is what a test is in its namespace.
    for flag in ["--headless", "--no-sandbox", "--disable-gpu", "--window-size=1280,1000", "--lang=en-US", names]:
        options.add_argument(flag)
    return Chrome(options, ChromeService(shutil.which("chromedriver")))


class Console:
    """It finds things by the words on them. While a dialog is open, it acts only in that."""

    def __init__(self, browser: Chrome) -> None:
        self.browser = browser

    def run(self, script: str, *arguments: object) -> Any:
        return self.browser.execute_script(script, *arguments)

    def until(self, attempt: Callable[[], T | None], what: object = "") -> T:
        try:
            return eventually(attempt, seconds=60)
        except TimeoutError:
            raise AssertionError(f"waited in vain for {what or attempt}; the page says:\n{self.text()}") from None

    def open(self, url: str, path: str = "") -> None:
        self.browser.get(f"{url}/#/{path}")
        self.settle()

    def settle(self) -> None:
        """Until the page has the first answer to each of its calls."""
        self.until(lambda: self.run("return document.querySelector('main')?.ariaBusy == 'false'"), "the page to load")

    def text(self) -> str:
        return str(self.run("return document.body.innerText"))

    def see(self, text: str) -> None:
        self.until(lambda: text in self.text(), repr(text))

    def card(self, title: str) -> str:
        find = "[...document.querySelectorAll('section')].find(it => it.ariaLabel == arguments[0])"
        return str(self.run(f"return {find}?.innerText ?? ''", title))

    def rows(self, title: str = "") -> list[dict[str, str]]:
        """Of the table in the card whose title begins so."""
        script = """
            const cards = [...document.querySelectorAll('section')];
            const table = cards.find(it => (it.ariaLabel ?? '').startsWith(arguments[0]))?.querySelector('table');
            return [...table?.rows ?? []].map(row => [...row.cells].map(cell => cell.textContent));"""
        headings, *rows = self.run(script, title) or [[]]
        return [dict(zip(headings, row, strict=True)) for row in rows]

    def column(self, title: str, heading: str) -> list[str]:
        return [row[heading] for row in self.rows(title)]

    def see_column(self, title: str, heading: str, cells: list[str]) -> None:
        self.until(lambda: self.column(title, heading) == cells, f"{heading} to be {cells}")

    def control(self, words: str) -> WebElement:
        """A button or a link."""
        find = "[...scope.querySelectorAll('button, a')].find(it => it.textContent == arguments[0])"
        found: WebElement = self.until(lambda: self.run(f"{SCOPE} return {find}", words), f"a control {words!r}")
        return found

    def press(self, words: str) -> None:
        self.control(words).click()

    def is_off(self, words: str) -> bool:
        return self.control(words).get_attribute("aria-disabled") == "true"

    def field(self, name: str) -> WebElement:
        script = f"{SCOPE} return scope.querySelector(`[name=${{arguments[0]}}]`)"
        found: WebElement = self.until(lambda: self.run(script, name), f"a field {name}")
        return found

    def fill(self, **values: object) -> None:
        for name, value in values.items():
            field = self.field(name)
            if field.tag_name != "select":
                field.send_keys(Keys.CONTROL, "a")
            field.send_keys(str(value))

    def has_dialog(self) -> bool:
        return bool(self.run("return document.querySelector('dialog') != null"))

    def submit(self, words: str, **values: object) -> None:
        """Fills in the dialog, and waits for it to succeed."""
        self.fill(**values)
        self.press(words)
        self.until(lambda: not self.has_dialog(), "the dialog to close")

    def sign_in(self, key: Key) -> None:
        self.submit("Sign in", key=":".join(key))
        self.see("Sign out")
        self.settle()

    def type(self, *keys: str) -> None:
        ActionChains(self.browser).send_keys(*keys).perform()

    def focused(self) -> str:
        return str(self.run("const it = document.activeElement; return it.ariaLabel || it.name || it.textContent"))

    def tab_to(self, words: str) -> None:
        for _ in range(80):
            if self.focused().startswith(words):
                return
            self.type(Keys.TAB)
        raise AssertionError(f"Tab does not reach {words!r}")

    def script_errors(self) -> list[str]:
        """Since the last call. Breaches of the content security policy are among them."""
        entries = self.browser.get_log("browser")  # type: ignore[no-untyped-call]
        return [it["message"] for it in entries if it["level"] == "SEVERE" and it["source"] != "network"]

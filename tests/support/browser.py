"""A page in a real Chromium, worked with the keyboard alone."""

import os
import shutil

import pytest
from selenium import webdriver
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.common.by import By


def start_chromium():
    if not (shutil.which("chromium") and shutil.which("chromedriver")):
        pytest.skip("needs Chromium")
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    for flag in ("--headless", "--disable-gpu", "--disable-background-networking", "--disable-component-update"):
        options.add_argument(flag)
    options.add_argument("--disable-smooth-scrolling")
    options.add_argument("--disable-features=BackForwardCache")  # Back loads the page again, which is the hard case
    if os.geteuid() == 0:
        options.add_argument("--no-sandbox")
    return webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver")))


class Page:
    def __init__(self, browser):
        self.browser = browser

    def find(self, selector):
        return self.browser.find_element(By.CSS_SELECTOR, selector)

    def each(self, selector, expression):
        """The value of a JavaScript expression for each matching `node`."""
        script = f"return [...document.querySelectorAll(arguments[0])].map((node) => {expression})"
        return self.browser.execute_script(script, selector)

    def texts(self, selector):
        return self.each(selector, "node.textContent")

    def boxes(self, selector):
        """Each with left, top, right, bottom, width and height, in the window."""
        return self.each(selector, "node.getBoundingClientRect().toJSON()")

    def value(self, expression):
        return self.browser.execute_script(f"return {expression}")

    def press(self, *keys):
        ActionChains(self.browser).send_keys(*keys).perform()

    def focus(self, selector):
        self.browser.execute_script("document.querySelector(arguments[0]).focus()", selector)

    def has_focus(self, selector):
        return self.browser.execute_script("return document.activeElement.matches(arguments[0])", selector)

    def tab_to(self, selector, at_most=15):
        for _ in range(at_most):
            self.press(Keys.TAB)
            if self.has_focus(selector):
                return
        raise AssertionError(f"Tab does not reach {selector}")

    def choose(self, key, value):
        """In the menu of that name, with the arrow keys."""
        values = self.each(f"[name={key}] option:enabled", "node.value")
        steps = values.index(value) - values.index(self.chosen(key))
        self.focus(f"[name={key}]")
        self.press(*[Keys.DOWN if steps > 0 else Keys.UP] * abs(steps))
        assert self.chosen(key) == value

    def chosen(self, key):
        return self.each(f"[name={key}]", "node.value")[0]

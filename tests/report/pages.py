"""Reading a page, in a real browser or as text."""

import html
import json
import re

LABEL, RULES = "<script>alert(1)</script>", "The policy as rules"


def opened(browser, path):
    for earlier in browser.contexts:
        earlier.close()
    page, trouble, address = browser.new_page(), [], path.as_uri()
    page.set_default_timeout(120_000)  # Plotly is 4 MB of script, and other tests share the cores.
    page.on("console", lambda message: message.type == "error" and trouble.append(message.text))
    page.on(
        "request", lambda request: request.url.startswith((address, "data:")) or trouble.append(request.url)
    )
    page.on("pageerror", lambda error: trouble.append(error))
    page.on("dialog", lambda dialog: (trouble.append(dialog.message), dialog.dismiss()))
    page.goto(address)
    page.wait_for_function(
        "[...document.querySelectorAll('.plot')].every(p => p.querySelector('.trace, .hm image'))"
    )
    assert not trouble
    return page


def visible_rules(page):
    return [row.split("\t") for row in page.locator(".long tr:visible").all_inner_texts()[1:]]


def table_under(page, heading):
    rows = page.locator(f"section:has(h2:text-is('{heading}')) tr").all_inner_texts()
    return [row.split("\t") for row in rows[1:]]


def text_of(path, heading=None):
    """Of the opening, or of one section."""
    page = path.read_text()
    start = page.index(f">{heading}</h2>" if heading else 'id="answer"')
    return html.unescape(page[start:].split("section>")[0])


def figure_of(path, heading):
    page = path.read_text()
    return json.JSONDecoder().raw_decode(page, page.index("{", page.index(f">{heading}</h2>")))[0]


def rows_of(path, heading):
    rows = re.findall("<tr>(.*?)</tr>", text_of(path, heading))
    return [re.findall("<td.*?>(.*?)</td>", row) for row in rows[1:]]

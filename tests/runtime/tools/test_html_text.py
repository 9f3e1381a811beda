"""Pages with the mistakes that real ones have are read without losing their text."""

import pytest

from tickwork.runtime.tools.web.html_text import readable


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("page", "text"),
    [
        ("<div><nav>menu</div><p>The article.</p>", "The article."),
        ("<nav><div>menu</nav><p>The article.", "The article."),
        ("<form><select><option>a</form><div><svg><g></div>The article.", "The article."),
        ("<div><pre>a\n  b</div>c\n  d", "a\n  b\n\nc d"),
        ("<p>a</p></body></html><p>b", "a\n\nb"),
        ("<!doctype html><!-- hidden --><title>T</title><p>a<br>b", "T\n\na\nb"),
        ("<table><tr><th>a<th>b<tr><td>1<td>2</table>", "a | b\n1 | 2"),
        ("<a href='#top'>a</a> <a href='http://[x'>b</a> <a href='mailto:c'>c</a>", "a b c"),
        ("<?xml version='1.0'?><p>a", "a"),
        ("https://example.com/", "https://example.com/"),
        ("", ""),
    ],
)
def test_a_page_is_read_as_a_browser_would_show_it(page, text):
    assert readable(page.encode(), "text/html", url="http://example.com/") == text


def test_thousands_of_unclosed_elements_lose_nothing():
    page = "<ul>" + "<li>item" * 3000 + "<script>hidden()</script></ul>The end."
    assert readable(page.encode(), "text/html") == "- item\n" * 3000 + "The end."

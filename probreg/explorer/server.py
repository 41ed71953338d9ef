"""Serve the lessons. A page depends only on its URL, so the server has no session state."""

import threading
import webbrowser
from contextlib import suppress
from functools import lru_cache
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import jinja2

from probreg.errors import InputError, require_choice
from probreg.explorer.lessons import LESSONS

_HOST = "127.0.0.1"
_TEMPLATES = jinja2.Environment(loader=jinja2.PackageLoader("probreg.explorer"), autoescape=True)
_matplotlib_lock = threading.Lock()  # matplotlib is not thread-safe


@lru_cache(maxsize=128)
def render_page(url: str) -> str:
    """Render the page for a URL such as "/bias?n=10&degree=3"."""
    parts = urlsplit(url)
    name = parts.path.strip("/") or next(iter(LESSONS))
    lesson = LESSONS[require_choice("lesson", name, list(LESSONS))]
    query = dict(parse_qsl(parts.query))
    values = {control.name: control.read(query) for control in lesson.controls}
    with _matplotlib_lock:
        view = lesson.build_view(**values)
    template = _TEMPLATES.get_template("explorer.html")
    return template.render(lessons=LESSONS.values(), lesson=lesson, values=values, view=view)


class _Handler(BaseHTTPRequestHandler):
    def handle(self) -> None:
        with suppress(ConnectionError):  # the browser closed the connection
            super().handle()

    def do_GET(self) -> None:
        try:
            status, subtype, text = HTTPStatus.OK, "html", render_page(self.path)
        except InputError as error:
            status, subtype, text = HTTPStatus.NOT_FOUND, "plain", str(error)
        self.send_response(status)
        self.send_header("Content-Type", f"text/{subtype}; charset=utf-8")
        self.end_headers()
        self.wfile.write(text.encode())

    def log_request(self, code: int | str = "-", size: int | str = "-") -> None:
        """Only errors are logged, since every move of a slider is a request."""


def serve_lessons(port: int | None, open_browser: bool) -> None:
    """Serve on the loopback address until interrupted."""
    try:
        server = ThreadingHTTPServer((_HOST, port or 0), _Handler)
    except OSError as error:
        raise InputError(
            f"Cannot listen on port {port}: {error.strerror}. Omit --port to use a free port."
        ) from None
    with server:
        url = f"http://{_HOST}:{server.server_port}/"
        print(f"The explorer is at {url} (Ctrl-C stops it).", flush=True)
        if open_browser:  # in a thread, because some browsers return only when they are closed
            threading.Thread(target=webbrowser.open, args=(url,), daemon=True).start()
        server.serve_forever()

"""Starts and stops viser's server, without its banners or its public tunnel."""

import contextlib
import socket
from collections.abc import Iterator

import rich
import viser

LOOPBACK = "127.0.0.1"


class Server(viser.ViserServer):
    def __init__(self, host: str, port: int, title: str) -> None:
        try:
            # viser would wait for ever for an address that it cannot have.
            socket.create_server((host, 0), family=socket.AF_INET6 if ":" in host else socket.AF_INET).close()
        except OSError as error:
            raise ValueError(
                f"view: cannot listen on the 'host' {host!r}: {error}.\n"
                "Give an address of this machine, or leave it out."
            ) from None
        with _quiet():
            super().__init__(host=host, port=port, label=title, verbose=False)
        self.gui.configure_theme(show_logo=False, show_share_button=False)
        self.gui.main_panel.dock_right()

    @property
    def url(self) -> str:
        host = {"0.0.0.0": LOOPBACK, "::": "::1"}.get(self.get_host(), self.get_host())
        return f"http://[{host}]:{self.get_port()}" if ":" in host else f"http://{host}:{self.get_port()}"

    def request_share_url(self, verbose: bool = True) -> None:
        """Any page that connects could otherwise have viser publish this one on the internet."""

    def stop(self) -> None:
        with _quiet():
            super().stop()


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """viser prints through rich, whatever `verbose` says."""
    console = rich.get_console()
    was_quiet, console.quiet = console.quiet, True
    try:
        yield
    finally:
        console.quiet = was_quiet

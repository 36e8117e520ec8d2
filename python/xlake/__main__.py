"""The `xlake` command."""

import signal
import sys

from . import _native


def main() -> None:
    # The command handles Ctrl-C itself where it has something to put in order.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    sys.exit(_native.run_command_line(sys.executable, ["xlake", *sys.argv[1:]]))


if __name__ == "__main__":
    main()

"""The `noisefit` command. Each subcommand is a module here with a `command`, loaded when it is used."""

from __future__ import annotations

import errno
import importlib
import io
import os
import sys

import click

import noisefit
from noisefit.cli.common import remark
from noisefit.cli.messages import in_command_spelling
from noisefit.errors import NoisefitError, unknown

COMMANDS = ("fit", "compare", "validate", "classify", "predict", "check", "show", "explain")
USER_MISTAKE = 2
INTERRUPTED = 130
# Files report their own errors, so one of these that names no file comes from standard output.
_WRITE_ERRORS = (errno.EPIPE, errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EBADF, errno.EIO)


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command:
        if cmd_name not in COMMANDS:
            raise NoisefitError(unknown("command", cmd_name, COMMANDS))
        command: click.Command = importlib.import_module(f"{__name__}.{cmd_name}").command
        return command

    def invoke(self, ctx: click.Context) -> None:
        # Left to itself, click would end on a closed pipe without a word.
        try:
            super().invoke(ctx)
            sys.stdout.flush()
        except MemoryError as error:
            raise NoisefitError(
                "There is too little memory for this. Free some, or raise the limit."
            ) from error
        except ImportError as error:
            raise NoisefitError(
                f"A library cannot be loaded: {error}. If the process has a limit on its memory (ulimit -v), "
                "raise it; otherwise install noisefit again."
            ) from error
        except OSError as error:
            if error.filename is not None or error.errno not in _WRITE_ERRORS:
                raise NoisefitError(f"The operating system refused a request: {error}.") from error
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the flush at exit fails again
            raise NoisefitError(
                f"The output could not be written in full: {error.strerror or error}."
            ) from error


@click.group(
    cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110}
)
@click.version_option(noisefit.__version__, prog_name="noisefit")
def program() -> None:
    """Linear regression by maximum likelihood: state the noise, get its loss, test the assumption."""


def main(arguments: list[str] | None = None) -> int:
    """Run the command, and return its exit status."""
    if sys.stdout is None:
        remark("error: Standard output is closed, so the result has nowhere to go.")
        return USER_MISTAKE
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        return int(program.main(arguments, "noisefit", standalone_mode=False, windows_expand_args=False) or 0)
    except click.ClickException as error:
        error.show()
        return error.exit_code
    except NoisefitError as error:
        remark(f"error: {in_command_spelling(str(error))}")
        return USER_MISTAKE
    except click.Abort:
        remark("interrupted")
        return INTERRUPTED
